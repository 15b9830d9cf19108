//! The examples run, and their own checks pass. `cargo test` builds them beside this binary's folder.

fn run(example: &str) -> String {
    let program = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(example);
    let output = std::process::Command::new(&program).output().expect("build the examples first");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_bank_keeps_its_money() {
    assert!(run("bank").contains("the money adds up"));
}

#[test]
fn the_worker_sends_what_it_can() {
    assert!(run("worker").ends_with("2 sent, 1 dead\n"));
}
