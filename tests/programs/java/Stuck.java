package planted;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/** Two deadlocks, a join and idle pools; or with an argument, only the pools. */
public class Stuck {
    static class Account {}

    static final CountDownLatch allHold = new CountDownLatch(5);
    static final List<Thread> threads = new ArrayList<>();
    static byte[] kept;

    static void meet() {
        allHold.countDown();
        while (allHold.getCount() > 0) Thread.yield();
    }

    static void transfer(Object from, Object to) {
        synchronized (from) {
            meet();
            synchronized (to) { // enters the second
                System.out.println("not reached");
            }
        }
    }

    static void take(Lock first, Lock second) {
        first.lock();
        meet();
        second.lock();
    }

    static void lockThenEnter(Lock first, Object second) {
        first.lock();
        meet();
        synchronized (second) {
            System.out.println("not reached");
        }
    }

    static void enterThenLock(Object first, Lock second) {
        synchronized (first) {
            meet();
            second.lock();
        }
    }

    static void start(String name, Runnable task) {
        threads.add(new Thread(task, name));
        threads.get(threads.size() - 1).start();
    }

    public static void main(String[] arguments) throws Exception {
        kept = new byte[40 << 20];
        Executors.newFixedThreadPool(1).submit(() -> {}).get();
        CompletableFuture.runAsync(() -> {}, java.util.concurrent.ForkJoinPool.commonPool()).get();
        if (arguments.length > 0) {
            System.out.println("ready");
            return;
        }
        Account savings = new Account(), current = new Account();
        Lock plain = new ReentrantLock(), writing = new ReentrantReadWriteLock().writeLock();
        Object ledger = new Object();
        start("transfer from savings", () -> transfer(savings, current));
        start("transfer from current", () -> transfer(current, savings));
        start("has the plain lock", () -> take(plain, writing));
        start("has the write lock", () -> lockThenEnter(writing, ledger));
        start("has the ledger", () -> enterThenLock(ledger, plain));
        for (Thread thread : threads) {
            while (allHold.getCount() > 0 || thread.getState() == Thread.State.RUNNABLE) Thread.sleep(5);
        }
        System.gc();
        System.out.println("ready");
        threads.get(0).join();
    }
}
