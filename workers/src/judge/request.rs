//! What is sent to a model, with the most that it can be billed for.

use bytes::Bytes;
use juror_core::{
    Ask, Usage, VerdictSchema,
    suite::{Message, Speaker},
};
use serde_json::json;
use unicode_normalization::UnicodeNormalization;

use super::{Judge, anthropic, openai};
use crate::config::Api;

/// What a chat template may add round each message past the first two.
const MESSAGE_OVERHEAD_TOKENS: u64 = 16;

/// One call, ready to send as often as it takes.
pub struct Request {
    pub(super) wants: Wants,
    pub(super) body: Bytes,
    /// Upper bounds on what the judge can bill.
    pub(super) most: Usage,
    /// About what a provider's rate limiter will count.
    pub likely_tokens: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wants {
    /// A reply that is finished.
    Verdict,
    /// Whatever the model said, even if it was cut off or refused.
    AnyReply,
    Embeddings,
}

impl Judge {
    pub fn request(&self, ask: &Ask, max_output: u32) -> Request {
        match ask {
            Ask::Verdict(prompt, verdict) => self.chat(
                &[(Speaker::System, &prompt.system), (Speaker::User, &prompt.user)],
                Some(verdict),
                max_output,
            ),
            Ask::Similarity(texts) => {
                let body =
                    json!({"model": self.config.model, "input": texts, "encoding_format": "float"});
                self.bounded(
                    Wants::Embeddings,
                    body.to_string(),
                    texts.iter().map(|text| most_tokens(text)).sum(),
                    0,
                )
            }
        }
    }

    /// For a model under test, whose reply is held to no format.
    pub fn conversation(&self, messages: &[Message], max_output: u32) -> Request {
        let messages: Vec<_> =
            messages.iter().map(|message| (message.role, &*message.content)).collect();
        self.chat(&messages, None, max_output)
    }

    fn chat(
        &self,
        messages: &[(Speaker, &str)],
        verdict: Option<&VerdictSchema>,
        max_output: u32,
    ) -> Request {
        let mut body = match self.config.api {
            Api::OpenAi => {
                openai::body(&self.config, self.endpoint.host(), messages, verdict, max_output)
            }
            Api::Anthropic => anthropic::body(&self.config, messages, verdict, max_output),
        };
        for (key, value) in &self.parameters {
            body[key] = value.clone();
        }
        // The verdict's schema, which providers bill as input.
        let format = ["response_format", "output_config"].iter().find_map(|key| body.get(key));
        let bytes = messages.iter().map(|(_, text)| most_tokens(text)).sum::<u64>()
            + format.map_or(0, |format| format.to_string().len() as u64)
            + messages.len().saturating_sub(2) as u64 * MESSAGE_OVERHEAD_TOKENS;
        let wants = if verdict.is_some() { Wants::Verdict } else { Wants::AnyReply };
        self.bounded(wants, body.to_string(), bytes, max_output)
    }

    fn bounded(&self, wants: Wants, body: String, bytes: u64, max_output: u32) -> Request {
        let overhead = if self.config.api == Api::Anthropic { 2048 } else { 1024 };
        let most = Usage {
            input_tokens: bytes + u64::from(self.config.input_overhead_tokens.unwrap_or(overhead)),
            output_tokens: u64::from(max_output) + u64::from(self.config.output_overhead_tokens),
            ..Usage::default()
        };
        let likely_tokens = u32::try_from(bytes / 3).unwrap_or(u32::MAX).saturating_add(max_output);
        // A copy has no spare capacity, and it is kept for as long as the call waits.
        Request { wants, body: Bytes::copy_from_slice(body.as_bytes()), most, likely_tokens }
    }
}

/// A token covers at least one byte, but a tokenizer may first normalise text into more bytes.
fn most_tokens(text: &str) -> u64 {
    if text.is_ascii() {
        return text.len() as u64;
    }
    let composed: usize = text.nfc().map(char::len_utf8).sum();
    let compatible: usize = text.nfkc().map(char::len_utf8).sum();
    text.len().max(composed).max(compatible) as u64
}
