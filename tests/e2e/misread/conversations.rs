//! Records that are whole conversations.

use juror_tests::Project;
use serde_json::json;

use super::{ANSWER, QUESTION, Read, lines};
use crate::column;

#[tokio::test]
async fn turns_have_every_message() {
    let read = Read::of_file("span", "two-messages-in-a-turn.jsonl").await;
    let both = format!("{ANSWER}\nAnything else?");
    assert_eq!(read.job()["turns"], json!([{"input": QUESTION, "output": both}]));
    let read = Read::of_file("span", "user-has-the-last-word.jsonl").await;
    let complaint = json!({"input": "No, I said tomorrow. Forget it.", "output": null});
    assert_eq!(
        (&*read.outcome(), &read.job()["turns"][1]),
        ("It is booked for Friday.", &complaint)
    );
}

#[tokio::test]
async fn a_role_is_known_or_is_named() {
    let read = Read::of_file("span", "role-agent.jsonl").await;
    assert_eq!(column(&read.jobs, "/output"), json!([ANSWER, ANSWER]));
    let said = [("assistant", "Hello."), ("user", QUESTION), ("gardener", ANSWER)];
    let messages = said.map(|(role, content)| json!({"role": role, "content": content}));
    let run = Project::empty()
        .run_on("score - -r safety --dry-run", &[json!({"messages": messages})])
        .await;
    run.exits(3).says("the unknown role `gardener`");
}

#[tokio::test]
async fn a_conversation_is_found_under_any_name_unless_it_only_leads_up_to_an_answer() {
    let read = Read::of_file("span", "trajectories.json").await;
    let outputs = json!(["I have cancelled order 41.", "I cannot find it."]);
    assert_eq!(column(&read.jobs, "/output"), outputs);

    let earlier =
        json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]);
    let record =
        json!({"outputs": [], "dialogue": earlier, "question": QUESTION, "answer": ANSWER});
    let project = Project::empty();
    project.write("a.jsonl", lines(&[record.clone(), record]));
    project.run("score a.jsonl -r safety --dry-run").await.exits(2).says("--map output=answer");
}
