// A panic through five calls, three times over.
macro_rules! level {
    ($name:ident, $next:ident) => {
        #[inline(never)]
        fn $name(value: usize) -> usize {
            std::hint::black_box($next(value)) + 1
        }
    };
}

#[inline(never)]
fn level5(value: usize) -> usize {
    assert!(std::hint::black_box(value) > 9, "too small");
    value
}
level!(level4, level5);
level!(level3, level4);
level!(level2, level3);
level!(level1, level2);

fn main() {
    std::panic::set_hook(Box::new(|_| ()));
    for round in 0..3 {
        println!("{}", std::panic::catch_unwind(|| level1(round)).is_err());
    }
}
