package planted;

import java.io.InputStream;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongUnaryOperator;

/** Programs whose profile is known. The arguments are the part to run, and for how many rounds. */
public class Planted {
    static volatile long sink;

    static long heavy(long value, int steps) {
        for (int i = 0; i < 3 * steps; i++) value = value * 31 + (value >>> 7); // in heavy
        return value;
    }

    static long light(long value, int steps) {
        for (int i = 0; i < steps; i++) value = value * 31 + (value >>> 7); // in light
        return value;
    }

    static void round(int steps) {
        sink = heavy(sink, steps); // calls heavy
        sink = light(sink, steps);
    }

    static void shares(int rounds, int steps) {
        for (int i = 0; i < 2000; i++) round(5);
        System.out.println("ready");
        for (int i = 0; i < rounds; i++) round(steps / 2 + i % 97 * steps / 97); // out of step with samples
    }

    static void spin(int steps) {
        sink = light(sink, steps);
    }

    static void spin(String[] unused, long steps) {
        sink = heavy(sink, (int) steps);
    }

    static class Shape {
        void draw(int steps) {
            if (steps > 0) {
                new Circle(); // loading it makes the compiled code of redraw() wrong
                spin(steps);
            }
        }
    }

    static class Circle extends Shape {
        @Override
        void draw(int steps) {}
    }

    static void redraw(Shape shape, int steps) {
        paint(shape, steps); // calls paint
        shape.draw(0);
    }

    static void paint(Shape shape, int steps) {
        shape.draw(steps);
    }

    static void deoptimised(int rounds) {
        Shape shape = new Shape();
        for (int i = 0; i < 20000; i++) redraw(shape, 0);
        redraw(shape, rounds * 400000);
    }

    // The test keeps the odd ones in the interpreter, so that most time goes into entering methods,
    // leaving them, and moving arguments.
    static long hop1(long a) {
        return hop2(a, 1, 2, 3, 4, 5, 6, 7) + 1;
    }

    static long hop2(long a, long b, long c, long d, long e, long f, long g, long h) {
        return hop3(a + b, c, d, e, f, g, h, a) + 1;
    }

    static long hop3(long a, long b, long c, long d, long e, long f, long g, long h) {
        long local = a + b + c + d + e + f + g;
        return hop4(local) + h;
    }

    static long hop4(long a) {
        return hop5(a) + hop6(a);
    }

    static long hop5(long a) {
        return a + 1;
    }

    static long hop6(long a) {
        return a * 3;
    }

    static void hops(int rounds) {
        for (int i = 0; i < rounds * 10000; i++) sink = hop1(i);
    }

    static native void throughC(int steps);

    static void calledFromC(int steps) {
        spin(null, steps);
        spin(steps);
    }

    /** Loads Twin under another name. It is unloaded once nothing refers to it. */
    static class Loader extends ClassLoader {
        LongUnaryOperator twin(String name) throws Exception {
            try (InputStream in = Planted.class.getResourceAsStream("Twin.class")) {
                String text = new String(in.readAllBytes(), StandardCharsets.ISO_8859_1);
                byte[] bytes = text.replace("Twin", name).getBytes(StandardCharsets.ISO_8859_1);
                Class<?> twin = defineClass(null, bytes, 0, bytes.length);
                return (LongUnaryOperator) twin.getConstructor().newInstance();
            }
        }
    }

    static void use(LongUnaryOperator twin) {
        for (int i = 0; i < 3000; i++) sink = twin.applyAsLong(sink);
    }

    static void useEven() throws Exception {
        use(new Loader().twin("Even"));
    }

    static void useOdds() throws Exception {
        use(new Loader().twin("Odds"));
    }

    static void replaced(int rounds) throws Exception {
        for (int i = 0; i < rounds; i++) {
            if (i % 2 == 0) useEven();
            else useOdds();
            System.gc();
        }
    }

    static void resume(int depth, int rounds) {
        if (depth > 0) {
            resume(depth - 1, rounds);
            return;
        }
        spin(rounds * 200000);
        LockSupport.parkNanos(1000000);
        spin(null, rounds * 70000);
    }

    static void virtual(int rounds) throws Exception {
        Runnable task = () -> resume(200, rounds);
        Method start = Thread.class.getMethod("startVirtualThread", Runnable.class);
        ((Thread) start.invoke(null, task)).join();
    }

    static void garbage(int rounds) {
        Object[] kept = new Object[200000];
        for (int i = 0; i < kept.length; i++) kept[i] = new long[16];
        for (int i = 0; i < rounds; i++) System.gc();
        sink = kept.length;
    }

    public static void main(String[] arguments) throws Exception {
        int rounds = Integer.parseInt(arguments[1]);
        for (String part : arguments[0].split(",")) {
            if (part.equals("shares")) {
                Thread worker = new Thread(() -> shares(rounds, 100000), "a worker with a long name \u03bb");
                worker.start();
                worker.join();
            } else if (part.equals("deoptimised")) {
                deoptimised(rounds);
            } else if (part.equals("native")) {
                System.load(arguments[2]);
                for (int i = 0; i < rounds * 10; i++) throughC(10000);
            } else if (part.equals("replaced")) {
                replaced(rounds);
            } else if (part.equals("virtual")) {
                virtual(rounds);
            } else if (part.equals("hops")) {
                hops(rounds);
            } else if (part.equals("kept")) {
                byte[] kept = new byte[rounds << 20];
                Thread.sleep(700);
                sink = kept.length;
            } else if (part.equals("garbage")) {
                garbage(rounds / 30);
            }
        }
        Thread.sleep(100); // for a recorder that lags
    }
}
