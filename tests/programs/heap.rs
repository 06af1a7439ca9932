// Leaks 700,000 bytes through Rust's allocator.
#[inline(never)]
fn forget_some() {
    for _ in 0..7 {
        let mut block: Vec<u8> = Vec::with_capacity(100_000);
        block.push(1);
        unsafe { std::ptr::read_volatile(block.as_ptr()) };
        std::mem::forget(block);
    }
}

fn main() {
    forget_some();
}
