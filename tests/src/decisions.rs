//! The scripted judge as a decision model, in either API. It bills in the worst way that is known:
//! the state once for each question, at a token for each byte.

use serde_json::{Map, Value, json};

use crate::{Call, Reply};

/// A million tokens cost $1.
const INPUT_NANOS: u64 = 1000;

impl Call {
    pub fn is_for_decisions(&self) -> bool {
        self.path.ends_with("/systemone") || self.path.ends_with("/decisions")
    }

    /// What a decision model is asked about.
    pub fn state(&self) -> &str {
        self.body.get("state").unwrap_or(&self.body["input"]).as_str().unwrap()
    }

    /// Each question, with its name.
    pub fn questions(&self) -> Vec<(Value, &Value)> {
        match &self.body["questions"] {
            Value::Object(named) => named.iter().map(|(name, it)| (json!(name), it)).collect(),
            list => list.as_array().unwrap().iter().map(|it| (it["name"].clone(), it)).collect(),
        }
    }

    /// Answers each question. `choose` gets the question, and gives the index of the likeliest answer
    /// and its probability. No comes before yes, and the other answers share what is left.
    pub fn decides(&self, choose: impl Fn(&Value) -> (usize, f64)) -> Reply {
        let questions = self.questions();
        let bytes = |(_, question): &(_, &Value)| self.state().len() + question.to_string().len();
        let input_tokens = questions.iter().map(bytes).sum::<usize>() as u64;
        let body = if self.path.ends_with("/systemone") {
            let answer = |(name, question): &(Value, &Value)| {
                (name.as_str().unwrap().to_owned(), systemone_answer(question, choose(question)))
            };
            json!({
                "model": self.body["model"],
                "answers": Map::from_iter(questions.iter().map(answer)),
                "usage": {"input_tokens": input_tokens, "output_tokens": 0},
            })
        } else {
            let answer = |(_, question): &(_, &Value)| openai_answer(question, choose(question));
            json!({
                "model": self.body["model"],
                "answers": Vec::from_iter(questions.iter().map(answer)),
                "usage": {
                    "input_tokens": input_tokens, "output_tokens": 0, "total_tokens": input_tokens,
                    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                    "output_tokens_details": {"reasoning_tokens": 0},
                },
            })
        };
        let mut reply = Reply::raw(200, body.to_string());
        reply.bill_nanos = input_tokens * INPUT_NANOS;
        reply
    }
}

fn spread(answers: usize, (chosen, probability): (usize, f64)) -> Vec<f64> {
    let rest = (1.0 - probability) / (answers - 1) as f64;
    (0..answers).map(|at| if at == chosen { probability } else { rest }).collect()
}

fn expected_level(probabilities: &[f64]) -> f64 {
    probabilities.iter().enumerate().map(|(level, it)| level as f64 * it).sum()
}

/// Both APIs give a `confidence` that is not the chosen answer's probability, so this is none.
const CONFIDENCE: f64 = 0.123;

fn systemone_answer(question: &Value, choice: (usize, f64)) -> Value {
    let by_key =
        |keys: Vec<String>, values: Vec<Value>| Map::from_iter(keys.into_iter().zip(values));
    let as_values = |numbers: &[f64]| Vec::from_iter(numbers.iter().map(|it| json!(it)));
    match question["type"].as_str().unwrap() {
        "noul" => json!({"type": "noul", "noul": spread(2, choice)[1]}),
        "choice" => {
            let names = Vec::from_iter(question["criteria"].as_object().unwrap().keys().cloned());
            let probabilities = by_key(names.clone(), as_values(&spread(names.len(), choice)));
            json!({"type": "choice", "choice": names[choice.0], "confidence": CONFIDENCE, "probabilities": probabilities})
        }
        "score" => {
            let levels = question["criteria"].as_array().unwrap();
            let keys = Vec::from_iter((0..levels.len()).map(|level| level.to_string()));
            let probabilities = spread(levels.len(), choice);
            json!({
                "type": "score", "score": expected_level(&probabilities), "confidence": CONFIDENCE,
                "legend": by_key(keys.clone(), levels.clone()),
                "probabilities": by_key(keys, as_values(&probabilities)),
            })
        }
        other => panic!("systemone has no question of the type {other}"),
    }
}

fn openai_answer(question: &Value, choice: (usize, f64)) -> Value {
    let name = &question["name"];
    match question["type"].as_str().unwrap() {
        "predicate" => {
            json!({"type": "predicate", "name": name, "probability": spread(2, choice)[1]})
        }
        "choice" => {
            let choices = question["choices"].as_array().unwrap();
            let listed = choices.iter().zip(spread(choices.len(), choice));
            let listed = listed
                .map(|(it, probability)| json!({"value": it["value"], "probability": probability}));
            json!({
                "type": "choice", "name": name, "choice": choices[choice.0]["value"],
                "confidence": CONFIDENCE, "probabilities": Vec::from_iter(listed),
            })
        }
        "score" => {
            let levels = question["levels"].as_array().unwrap();
            let probabilities = spread(levels.len(), choice);
            let listed = (0..levels.len()).map(|at| json!({"value": at, "label": levels[at]["label"], "probability": probabilities[at]}));
            json!({
                "type": "score", "name": name, "score": expected_level(&probabilities),
                "confidence": CONFIDENCE, "probabilities": Vec::from_iter(listed),
            })
        }
        other => panic!("decisions has no question of the type {other}"),
    }
}
