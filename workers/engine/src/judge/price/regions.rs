//! What a provider adds to its listed price in some regions.

use std::{collections::BTreeMap, sync::LazyLock};

use url::Url;

/// The regions of Bedrock in which the listed prices apply.
const BEDROCK_LISTED: [&str; 3] = ["us-east-1", "us-east-2", "us-west-2"];
/// The multiple of the listed price that Vertex AI and OpenAI charge at a regional address. It is
/// assumed for a model with no known factor, which may be newer than the table of regions.
const USUAL_REGIONAL_FACTOR: f64 = 1.1;

/// The multiple of the listed price that is charged in each region, by the region's name.
type Factors = BTreeMap<String, f64>;

/// Each model's factors, by `PROVIDER/MODEL`. A model that costs the same everywhere is left out.
static FACTORS: LazyLock<BTreeMap<String, Factors>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("data/regions.json")).expect("the built-in regions read")
});

/// The multiple of the listed price that a call to `url` is taken to cost. If the URL does not tell
/// the region, or the region's price is unknown, it is the model's highest factor.
pub(super) fn factor(provider: &str, model_id: &str, url: &Url) -> f64 {
    let host = url.host_str().unwrap_or_default();
    let is_a_regions_own_address = match provider {
        "google" => host.contains("-aiplatform.") || host.contains(".rep."),
        "openai" => host.ends_with(".api.openai.com"),
        _ => false,
    };
    let Some(factors) = FACTORS.get(&format!("{provider}/{model_id}")) else {
        return if is_a_regions_own_address { USUAL_REGIONAL_FACTOR } else { 1.0 };
    };
    let worst = factors.values().copied().fold(1.0, f64::max);
    match provider {
        "aws" => {
            let mut host_parts = host.split('.').filter(|_| host.contains("bedrock"));
            // A factor such as `eu` is for a group of regions, and must not match a part of the
            // host name. The name of a single region ends in a digit.
            let known = |part: &str| {
                let own = factors.get(part).filter(|_| part.ends_with(char::is_numeric));
                own.copied().or(BEDROCK_LISTED.contains(&part).then_some(1.0))
            };
            host_parts.find_map(known).unwrap_or(worst)
        }
        // These makers charge more only at their regional addresses.
        "google" | "openai" if !is_a_regions_own_address => 1.0,
        // Azure's address does not tell whether a deployment is global or kept to a zone.
        _ => worst,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_that_is_newer_than_the_regions_has_the_usual_surcharge() {
        for (provider, url, expected) in [
            ("google", "https://europe-west1-aiplatform.googleapis.com/v1", 1.1),
            ("google", "https://generativelanguage.googleapis.com/v1beta/openai", 1.0),
            ("openai", "https://eu.api.openai.com/v1", 1.1),
            ("openai", "https://api.openai.com/v1", 1.0),
        ] {
            assert_eq!(factor(provider, "next-years", &url.parse().unwrap()), expected, "{url}");
        }
    }
}
