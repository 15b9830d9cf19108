mod failure;
mod field;
mod input;
mod output;
mod time;
fn main() {}
