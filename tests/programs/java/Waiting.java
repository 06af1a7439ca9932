package planted;

import java.net.InetSocketAddress;
import java.nio.channels.AsynchronousServerSocketChannel;
import java.util.Timer;
import java.util.TimerTask;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.Phaser;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** Waits, healthily or not, in the way that its argument names. */
public class Waiting {
    static final Phaser pair = new Phaser(2);

    static class Hen {
        static {
            pair.arriveAndAwaitAdvance();
            new Egg();
        }
    }

    static class Egg {
        static {
            pair.arriveAndAwaitAdvance();
            new Hen();
        }
    }

    static void doze() {
        while (true) LockSupport.parkNanos(TimeUnit.HOURS.toNanos(1));
    }

    static Thread start(String name, Runnable task) {
        Thread thread = new Thread(task, name);
        thread.start();
        return thread;
    }

    static Thread startVirtual(Runnable task) throws Exception {
        return (Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
    }

    static synchronized void holdClass() {
        pair.arrive();
        doze();
    }

    static void waitForHolders() throws Exception {
        start("hen", () -> new Hen());
        start("egg", () -> new Egg());
        while (pair.getPhase() == 0) Thread.sleep(1);

        Lock abandoned = new ReentrantLock(), first = new ReentrantLock(), second = new ReentrantLock();
        start("leaver", abandoned::lock).join();
        start("heir", abandoned::lock);

        start("class holder", Waiting::holdClass);
        pair.arriveAndAwaitAdvance();
        start("class wanter", Waiting::holdClass);

        first.lock();
        start("stubborn", () -> {
            second.lock();
            pair.arrive();
            first.lock();
        });
        pair.arriveAndAwaitAdvance();
        second.tryLock(1, TimeUnit.HOURS);
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        switch (arguments[0]) {
            case "child":
                String self = "--pid=" + ProcessHandle.current().pid();
                new ProcessBuilder("tail", self, "-f", "/dev/null").start().waitFor();
                break;
            case "connection":
                AsynchronousServerSocketChannel.open().bind(new InetSocketAddress("127.0.0.1", 0)).accept().get();
                break;
            case "schedule":
                Executors.newScheduledThreadPool(1).schedule(() -> 1, 1, TimeUnit.HOURS).get();
                break;
            case "timer":
                CountDownLatch latch = new CountDownLatch(1);
                new Timer().schedule(new TimerTask() {
                    public void run() {
                        latch.countDown();
                    }
                }, 3600_000);
                latch.await();
                break;
            case "delay":
                new CompletableFuture<Integer>().completeOnTimeout(1, 1, TimeUnit.HOURS).get();
                break;
            case "virtual sleep":
                startVirtual(Waiting::doze).join();
                break;
            case "virtual holder":
                startVirtual(Waiting::holdClass);
                pair.arriveAndAwaitAdvance();
                holdClass();
                break;
            case "own pool":
                // These two have timeouts, which only end their workers.
                Executors.newCachedThreadPool().submit(() -> 1).get();
                CompletableFuture.runAsync(() -> {}, new ForkJoinPool(1)).get();
                ExecutorService pool = Executors.newFixedThreadPool(1);
                pool.submit(() -> pool.submit(() -> 1).get()).get();
                break;
            default:
                waitForHolders();
        }
    }
}
