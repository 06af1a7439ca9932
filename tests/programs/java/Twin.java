package planted;

import java.util.function.LongUnaryOperator;

/** Planted loads this under two names in turn, so that each takes the other's place in memory. */
public class Twin implements LongUnaryOperator {
    @Override
    public long applyAsLong(long value) {
        for (int i = 0; i < 8000; i++) value = value * 31 + (value >>> 7);
        return value;
    }
}
