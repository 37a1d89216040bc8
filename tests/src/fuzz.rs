//! Fuzzing from real inputs. A test tries a few seeded mutations of them. Under `make fuzz`, such
//! mutations are the seeds of a search by libFuzzer, which follows coverage.

use std::{panic::AssertUnwindSafe, path::Path};

use fastrand::Rng;
use serde_json::{Value, json};

const PIECES: [&str; 24] = [
    "\"", ",", ";", "\t", "\n", "\r", "\r\n", " ", "\\", "\0", "\u{feff}", "é", "𝄞", "{", "}", "[",
    "]", "'", "NaN", "```", "<think>", "</think>", "\\ud800", "sep=;\n",
];

/// The files in a folder of `tests/` that have one of these endings.
pub fn corpus(folder: &str, endings: &[&str]) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let mut paths = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|own| endings.iter().any(|it| own == *it)));
    paths.sort();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

/// Gives `check` 200 mutations of `corpus`, each with random numbers for its other choices. One on
/// which it panics is saved in the temporary folder.
#[cfg(not(fuzzing))]
pub fn fuzz(corpus: &[Vec<u8>], mut check: impl FnMut(&[u8], &mut Rng)) {
    for (seed, input, mut random) in mutations(corpus).take(200) {
        let checked = std::panic::catch_unwind(AssertUnwindSafe(|| check(&input, &mut random)));
        if let Err(panic) = checked {
            let path = std::env::temp_dir().join(format!("juror-fuzz-{seed}"));
            std::fs::write(&path, input).unwrap();
            eprintln!("the input is in {}", path.display());
            std::panic::resume_unwind(panic);
        }
    }
}

/// Gives `check` to libFuzzer. Its own mutations know nothing of JSON, so it starts from many that
/// do. `tests/fuzz.sh` names the folder for them.
#[cfg(fuzzing)]
pub fn fuzz(corpus: &[Vec<u8>], check: impl FnMut(&[u8], &mut Rng)) {
    let folder = std::env::var("JUROR_FUZZ_SEEDS").expect("run `make fuzz`");
    let mutated = mutations(corpus).take(1000).map(|(_, input, _)| input);
    for (number, seed) in corpus.iter().cloned().chain(mutated).enumerate() {
        std::fs::write(Path::new(&folder).join(number.to_string()), seed).unwrap();
    }
    // The choices follow from the input, so that a saved input fails again.
    let mut check = AssertUnwindSafe(check);
    bolero::check!().for_each(move |input: &[u8]| {
        let check = &mut check;
        check.0(input, &mut Rng::with_seed(input.len() as u64));
    });
}

/// Makes mutations of `corpus` without end, each with its seed and the generator that made it.
fn mutations(corpus: &[Vec<u8>]) -> impl Iterator<Item = (u64, Vec<u8>, Rng)> {
    let first = std::env::var("JUROR_TEST_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap());
    (first << 32..).map(|seed| {
        let mut random = Rng::with_seed(seed);
        let mut input = corpus[random.usize(..corpus.len())].clone();
        (0..random.u8(1..5)).for_each(|_| mutate(&mut input, &mut random));
        (seed, input, random)
    })
}

fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    let values = serde_json::Deserializer::from_slice(input).into_iter::<Value>();
    if let Ok(mut values) = values.collect::<Result<Vec<_>, _>>()
        && !values.is_empty()
        && random.u8(..8) > 0
    {
        let at = random.usize(..values.len());
        mutate_json(&mut values[at], random);
        return *input = String::from_iter(values.iter().map(|it| format!("{it}\n"))).into();
    }
    let start = random.usize(..=input.len());
    let end = input.len().min(start + random.usize(..40));
    match random.u8(..8) {
        0 => input.truncate(start),
        1 => drop(input.drain(start..end)),
        2 => drop(input.splice(start..start, input[start..end].repeat(3))),
        3 => input[start..end].iter_mut().take(1).for_each(|byte| *byte = random.u8(..)),
        _ => drop(input.splice(start..start, PIECES[random.usize(..PIECES.len())].bytes())),
    }
}

fn pointers(value: &Value, own: String, all: &mut Vec<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        pointers(inner, format!("{own}/{}", key.replace('~', "~0").replace('/', "~1")), all);
    }
    for (at, inner) in value.as_array().into_iter().flatten().enumerate() {
        pointers(inner, format!("{own}/{at}"), all);
    }
    all.push(own);
}

fn mutate_json(root: &mut Value, random: &mut Rng) {
    let mut all = Vec::new();
    pointers(root, String::new(), &mut all);
    let other = root.pointer(&all[random.usize(..all.len())]).unwrap().clone();
    let value = root.pointer_mut(&all[random.usize(..all.len())]).unwrap();
    match (value, random.u8(..6)) {
        // Spans and replies have JSON inside their text.
        (Value::String(text), 0..3) => {
            let mut bytes = std::mem::take(text).into_bytes();
            mutate(&mut bytes, random);
            *text = String::from_utf8_lossy(&bytes).into();
        }
        (Value::Object(fields), 0 | 1) => fields.retain(|_, _| random.u8(..4) > 0),
        (Value::Array(items), 0 | 1) => items.extend(items.clone().into_iter().rev()),
        (value, 3) => *value = other,
        (value, _) => {
            let odd = json!([
                null,
                true,
                -1,
                0,
                0.5,
                1e308,
                -1e308,
                u64::MAX,
                i64::MIN,
                i64::MAX,
                "",
                " ",
                "-1",
                "18446744073709551615",
                "9999-12-31T23:59:59Z",
                [],
                {},
                [null],
                [[]],
                [value],
                value.to_string(),
            ]);
            *value = random.choice(odd.as_array().unwrap()).unwrap().clone();
        }
    }
}
