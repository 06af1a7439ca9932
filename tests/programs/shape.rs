// Spends two parts of its time in heavy() and one in light().
use std::ptr::write_volatile;

mod parts {
    #[inline(never)]
    pub fn heavy(sink: &mut u64) {
        for i in 0..20_000_000 {
            unsafe { super::write_volatile(sink, i) }
        }
    }

    #[inline(never)]
    pub fn light(sink: &mut u64) {
        for i in 0..10_000_000 {
            unsafe { super::write_volatile(sink, i) }
        }
    }
}

fn main() {
    let start = std::time::Instant::now();
    let mut sink = 0;
    while start.elapsed().as_millis() < 700 {
        parts::heavy(&mut sink);
        parts::light(&mut sink);
    }
}
