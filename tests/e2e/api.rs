//! The JSON API, and who may use which route.

use juror_tests::{Database, Project, ScriptedJudge, Service, Worker, eventually, jobs};
use serde_json::{Value, json};

use crate::{column, labels::lenient};

const TOKENS: [(&str, &str); 4] = [
    ("JUROR_TOKEN", "all"),
    ("JUROR_INTAKE_TOKEN", "intake"),
    ("JUROR_READ_TOKEN", "read"),
    ("JUROR_REVIEW_TOKEN", "review"),
];
pub const PAGES: [&str; 10] = [
    "/",
    "/scores?rubric=polite",
    "/samples",
    "/results",
    "/sample?id=job-1",
    "/review",
    "/rubrics",
    "/rubric?name=polite",
    "/rollout?rubric=polite",
    "/workbench?from=polite",
];
const READS: [&str; 11] = [
    "/rubric.yaml?rubric=polite",
    "/v1/why?rubric=polite",
    "/results.csv",
    "/v1/results",
    "/v1/jobs/job-1",
    "/v1/summary",
    "/v1/budgets",
    "/v1/rubrics",
    "/v1/labels",
    "/openapi.json",
    "/metrics",
];

/// Returns a project with 12 stored results, of which every fourth is a 0.
async fn scored(store: Option<&Database>) -> Project {
    let mut project = Project::judged_by(&ScriptedJudge::start(lenient).await);
    store.into_iter().for_each(|store| project.set_env("JUROR_STORE", &store.url));
    let job = |(n, job): (usize, &String)| {
        job.replacen('{', &format!(r#"{{"tags": {{"half": "{}"}},"#, n / 6), 1)
    };
    for job in jobs(0..12).iter().enumerate().map(job).collect::<Vec<_>>().chunks(6) {
        project.score(job).await.exits(0);
    }
    project
}

async fn post(
    server: &Worker,
    path: &str,
    headers: &[(&str, &str)],
    body: impl ToString,
) -> (u16, String) {
    server.send(path, headers, Some(body.to_string().into())).await
}

fn label(job: &str) -> Value {
    json!({"job_id": job, "rubric": "polite", "label": 1, "by": "ann"})
}

/// Follows a listing through all its pages, and returns the numbers of its jobs, sorted.
async fn listed(server: &Worker, query: &str) -> Vec<u64> {
    let mut found = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = server.json(&format!("/v1/results?limit=2&{query}&cursor={cursor}")).await;
        let number =
            |result: &Value| result["job_id"].as_str().unwrap()[4..].parse::<u64>().unwrap();
        found.extend(page["results"].as_array().unwrap().iter().map(number));
        let Some(next) = page["next"].as_str() else { break };
        cursor = next.to_owned();
    }
    found.sort_unstable();
    found
}

#[tokio::test]
async fn results_come_in_pages_under_every_filter_from_either_store() {
    let database = Database::create(Service::postgres()).await;
    for store in [None, Some(&database)] {
        let project = scored(store).await;
        let server = project.worker().await;
        assert_eq!(
            post(&server, "/v1/labels", &[], json!([label("job-2"), label("job-7")])).await.0,
            200
        );
        for (query, expected) in [
            ("rubric=polite@1&status=scored&since=1d", Vec::from_iter(0..12)),
            ("max_score=0", vec![3, 7, 11]),
            ("rubric=polite&tag=half=1&min_score=1", vec![6, 8, 9, 10]),
            ("search=AS+SCRIPTED&max_score=0.5", vec![3, 7, 11]),
            ("reviewed=pass", vec![2, 7]),
            ("job=job-5", vec![5]),
            ("search=nothing", vec![]),
            ("rubric=polite&version=2", vec![]),
        ] {
            for order in ["oldest", "newest"] {
                assert_eq!(
                    listed(&server, &format!("{query}&order={order}")).await,
                    expected,
                    "{query}"
                );
            }
        }
        let newest = server.json("/v1/results?order=newest&limit=6").await;
        assert_eq!(
            column(newest["results"].as_array().unwrap(), "/tags/half"),
            json!(vec!["1"; 6])
        );
        assert_eq!(
            project.run("results --search scripted --worst --limit 2").await.results().len(),
            2
        );
        for path in PAGES.iter().chain(&[
            "/review?queue=worst",
            "/review?queue=second",
            "/review?queue=versions",
        ]) {
            assert_eq!(server.get(path).await.0, 200, "{path}");
        }
    }
}

#[tokio::test]
async fn routes_give_what_the_commands_do_in_the_shapes_that_openapi_states() {
    let project = scored(None).await;
    project.write("rubrics/kinds.yaml", crate::why::FOLLOWER.replace("exact", "polite"));
    let server = project.worker().await;
    post(&server, "/v1/labels", &[], label("job-1")).await;
    for (path, command) in
        [("/v1/summary", "summary"), ("/v1/budgets", "budget"), ("/v1/rubrics", "rubric list")]
    {
        assert_eq!(server.json(path).await, project.run(command).await.exits(0).json());
    }
    let job = server.json("/v1/jobs/job-1").await;
    assert_eq!(
        [&job["sample"]["output"], &job["results"][0]["score"], &job["labels"][0]["by"]],
        [&json!("Reply 000001"), &json!(1), &json!("ann")]
    );
    let document = server.json("/openapi.json").await;
    for (path, operations) in document["paths"].as_object().unwrap() {
        let shape = &operations["get"]["responses"]["200"]["content"]["application/json"]["schema"];
        let schema = json!({"allOf": [shape], "components": document["components"]});
        let query =
            if ["/v1/why", "/v1/failures"].contains(&&**path) { "?rubric=polite" } else { "" };
        jsonschema::validate(&schema, &server.json(&(path.replace("{id}", "job-1") + query)).await)
            .unwrap();
    }
}

#[tokio::test]
async fn openapi_lists_just_the_routes_that_a_server_answers() {
    // axum cannot list a router's paths, so they are read from the source.
    let source = include_str!("../../workers/src/http/api/mod.rs");
    let path = |rest: &str| format!("/v1/{}", rest.split('"').next().unwrap().replace('*', ""));
    let mut paths = Vec::from_iter(source.split(r#".route("/v1/"#).skip(1).map(path));
    paths.extend(["/v1/jobs", "/v1/scores"].map(String::from));

    let project = scored(None).await;
    let intake = project.intake().await;
    let worker = project.worker().await;
    eventually("the store", async || intake.get("/").await.0 == 200).await;
    let headers = [("content-type", "application/json")];
    for server in [&intake, &worker] {
        let document = server.json("/openapi.json").await;
        assert!(document["paths"].as_object().unwrap().keys().all(|path| paths.contains(path)));
        for path in &paths {
            let address = path.replace("{id}", "job-1");
            let get = server.get(&address).await.0;
            let post = post(server, &address, &headers, "{").await.0;
            for (method, status) in [("get", get), ("post", post)] {
                let is_listed = document["paths"][path][method].is_object();
                assert_eq!(is_listed, ![404, 405].contains(&status), "{method} {path}: {status}");
            }
        }
    }

    let document = intake.json("/openapi.json").await;
    let submit = &document["paths"]["/v1/jobs"]["post"];
    let fits = |part: &Value, body: &str| {
        let schema = &part["content"]["application/json"]["schema"];
        jsonschema::validate(schema, &serde_json::from_str(body).unwrap()).unwrap();
    };
    let job = jobs(0..1).concat();
    fits(&submit["requestBody"], &job);
    for (body, expected) in [(&*job, 202), ("{", 400)] {
        let (status, answer) = post(&intake, "/v1/jobs", &headers, body).await;
        assert_eq!(status, expected, "{answer}");
        fits(&submit["responses"][status.to_string()], &answer);
    }
}

#[tokio::test]
async fn a_wrong_request_gets_its_cause_as_json_and_stores_nothing() {
    let project = scored(None).await;
    let server = project.worker().await;
    let says = |(status, body): (u16, String), expected: u16, words: &str| {
        let error = serde_json::from_str::<Value>(&body).unwrap()["error"].to_string();
        assert!(status == expected && error.contains(words), "{status} {body}");
    };
    for (path, status, words) in [
        ("/v1/results?limit=0", 400, "limit"),
        ("/v1/results?max_score=low", 400, "max_score"),
        ("/v1/results?rubrik=a", 400, "rubrik"),
        ("/v1/results?cursor=-1", 400, "cursor"),
        ("/v1/summary?since=soon", 400, "since"),
        ("/v1/jobs/no%00body", 404, "no result"),
        ("/v1/jobs/%ff", 400, "UTF-8"),
        ("/v1/nothing", 404, "route"),
    ] {
        says(server.get(path).await, status, words);
    }
    for (field, value, status, words) in [
        ("label", json!(2), 400, "0 or 1"),
        ("by", json!(""), 400, "`by`"),
        ("rubric", json!("rude"), 404, "rude"),
        ("job_id", json!("nobody"), 404, "label 2"),
        ("random", json!("yes"), 400, "random"),
    ] {
        let mut wrong = label("job-2");
        wrong[field] = value;
        says(post(&server, "/v1/labels", &[], json!([label("job-1"), wrong])).await, status, words);
    }
    says(post(&server, "/v1/labels", &[], "{").await, 400, "not JSON");
    assert_eq!(server.json("/v1/labels").await["labels"], json!([]));
}

#[tokio::test]
async fn each_token_opens_just_its_own_routes() {
    let mut project = scored(None).await;
    TOKENS.iter().for_each(|(name, token)| project.set_env(name, token));
    let (intake, worker) = (project.intake().await, project.worker().await);
    eventually("the store", async || {
        intake.send("/", &[("authorization", "Bearer all")], None).await.0 == 200
    })
    .await;
    let (label, job) = (label("job-1").to_string(), jobs(0..1).concat());
    let reads = PAGES.iter().chain(&READS).map(|path| (*path, None, "all read review"));
    let writes = [
        ("/v1/labels", &*label, "all review"),
        ("/review/label", "", "all review"),
        ("/review/undo", "", "all review"),
        ("/review/name", "", "all review"),
        ("/v1/jobs", &job, "all intake"),
        ("/v1/traces", "{}", "all intake"),
        ("/v1/logs", "{}", "all intake"),
    ];
    for (path, body, opened_by) in
        reads.chain(writes.map(|(path, body, by)| (path, Some(body), by)))
    {
        for token in ["all", "intake", "read", "review", "wrong", ""] {
            let headers = [
                ("authorization", &*format!("Bearer {token}")),
                ("content-type", "application/json"),
            ];
            let expected = match token {
                "wrong" | "" => 401,
                _ if !opened_by.contains(token) => 403,
                _ if path.starts_with("/review/") => 400,
                _ if path == "/v1/jobs" => 202,
                _ => 200,
            };
            assert_eq!(
                intake.send(path, &headers, body.map(Into::into)).await.0,
                expected,
                "{path} {token}"
            );
            if !opened_by.contains("intake") {
                let (status, text) = worker.send(path, &headers, body.map(Into::into)).await;
                assert_eq!(
                    status,
                    if ["/", "/metrics"].contains(&path) { 200 } else { expected },
                    "{path} {token}"
                );
                assert!(expected == 200 || !text.contains("Reply 0"), "{path} {token}");
            }
        }
    }
}

#[tokio::test]
async fn another_sites_page_can_give_no_label_and_a_proxy_names_the_reviewer() {
    let mut project = scored(None).await;
    project.write("juror.toml", project.read("juror.toml") + "[review]\nuser_header = 'X-User'\n");
    let open = project.worker().await;
    project.set_env("JUROR_REVIEW_TOKEN", "secret");
    let guarded = project.worker().await;
    for server in [&open, &guarded] {
        for (header, status) in [
            (("origin", "https://example.org"), 403),
            (("origin", "http://127.0.0.1:1"), 403),
            (("origin", "null"), 403),
            (("sec-fetch-site", "same-site"), 403),
            (("origin", &server.url), 200),
        ] {
            let headers = [header, ("authorization", "Basic eDpzZWNyZXQ="), ("x-user", "bob")];
            assert_eq!(
                post(server, "/v1/labels", &headers, label("job-1")).await.0,
                status,
                "{header:?}"
            );
            let by_form = post(server, "/review/undo", &headers, "").await.0;
            assert_eq!(by_form, if status == 200 { 400 } else { status });
        }
    }
    let rebound = [("host", "example.org"), ("origin", "http://example.org")];
    assert_eq!(post(&open, "/v1/labels", &rebound, label("job-2")).await.0, 401);
    assert_eq!(column(&project.run("label export").await.lines(), "/by"), json!(["bob"]));
}

#[tokio::test]
#[ignore = "needs Python: run `make test-api`"]
async fn schemathesis_finds_no_server_error() {
    let database = Database::create(Service::postgres()).await;
    for store in [None, Some(&database)] {
        let project = scored(store).await;
        let server = project.worker().await;
        let python = std::env::var("JUROR_TEST_PYTHON").expect("run `make test-api`");
        let mut fuzzing = tokio::process::Command::new(
            std::path::Path::new(&python).with_file_name("schemathesis"),
        );
        let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
        fuzzing.args([
            "run",
            &format!("{}/openapi.json", server.url),
            "--checks",
            checks,
            "--max-examples",
            "50",
            "--seed",
            "1",
        ]);
        assert!(fuzzing.current_dir(project.path()).env_clear().status().await.unwrap().success());
    }
}
