//! Fuzz tests: any file gives jobs that the broker can carry, or an error that names the file.

use std::{
    cell::RefCell,
    sync::{Arc, LazyLock},
};

use juror_base::model::Log;
use juror_core::{Job, RedactSettings, Redactor};
use juror_tests::{corpus, fuzz};
use juror_traffic::{Event, Mapping, Routing, Rule, RuleScope, Subject};

use super::{Input, InputWarnings, TrafficReader};

/// Compiling its patterns takes far longer than reading a file.
static REDACTOR: LazyLock<Redactor> =
    LazyLock::new(|| Redactor::new(&RedactSettings::default(), "").unwrap());

/// Reads `bytes` as a file called `name`, and checks that each job survives encoding and decoding.
fn check(bytes: &[u8], name: &str, scope: RuleScope) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    let rule = Rule::for_a_file(Some("safety".to_owned()), Mapping::default(), scope, true);
    let routing = Routing::for_a_file(rule, REDACTOR.clone());
    let warnings = RefCell::new(InputWarnings::new(name, &Mapping::default(), Arc::new(Log)));
    let mut reader = TrafficReader::new(&routing, None).unwrap();
    let mut emit = |event: Event<'_>, _: Subject<'_>, _| {
        if let Event::Job(job, _) = event {
            let carried = Job::decode(job.encode().as_bytes(), &mut Default::default());
            assert_eq!(
                carried.map(|it| it.encode()).map_err(|it| it.to_string()),
                Ok(job.encode())
            );
        }
        Ok(())
    };
    let read = Input::open(&path).and_then(|input| reader.read(input, &warnings, &mut emit));
    if let Err(error) = read.and_then(|_| reader.finish(&mut emit)) {
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[test]
fn fuzzing_traffic() {
    let folders = ["traffic/files", "traffic/shapes", "traffic/traces"];
    let files = folders.map(|folder| corpus(folder, &["json", "jsonl", "pb"])).concat();
    fuzz(&files, |bytes, random| {
        let scope = random.choice([RuleScope::Span, RuleScope::Trace, RuleScope::Session]);
        check(bytes, "traffic", scope.unwrap());
    });
}

#[test]
fn fuzzing_tables() {
    let mut files = corpus("traffic/files", &["csv"]);
    for separator in [",", ";", "\t", ", "] {
        let table =
            "id|input|output\r\n1|Où?|\"Here, or; \"\"there\"\"\n.\"\r\n2|1,5|['a', \"b\"]\r\n";
        files.push(table.replace('|', separator).into());
    }
    fuzz(&files, |bytes, random| {
        check(bytes, random.choice(["table.csv", "table.tsv", "table"]).unwrap(), RuleScope::Span);
    });
}
