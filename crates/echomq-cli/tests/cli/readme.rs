//! The README's commands run as they are written.

use crate::harness::Emq;

#[tokio::test]
async fn every_emq_command_in_the_readme_succeeds_on_a_new_folder() {
    let readme = std::fs::read_to_string(testkit::workspace().join("README.md")).unwrap();
    let emq = Emq { env: Vec::new(), ..Emq::start().await };
    let mut runs = Vec::new();
    // All of them run before any is judged, since the last stops the private server.
    for line in readme.lines().filter_map(|line| line.strip_prefix("emq ")) {
        runs.push(emq.run(&line.replace('\'', "")).await);
    }
    let output: String = runs.into_iter().map(|run| run.ok()).collect();
    assert!(output.contains(r#"{"key":"B-2","count":1,"sum":{"amount":7}}"#), "{output}");
    assert_eq!(output.matches(r#""sku":"A-1""#).count(), 3, "read, consumed and found: {output}");
}
