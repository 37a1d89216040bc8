//! Fetches the price table. The request names no model, host or user.

use std::time::Duration;

use url::Url;

use crate::judge::{describe, endpoint::is_loopback};

const TIMEOUT: Duration = Duration::from_secs(20);
/// The limit on a download, which is several times the size of the public table.
const MOST_BYTES: usize = 8 << 20;

/// Downloads the price table. An error holds no part of `url`, which may have a mirror's password.
pub async fn download(url: &Url) -> Result<Vec<u8>, String> {
    let mut client = reqwest::Client::builder()
        .user_agent("juror")
        .referer(false)
        .retry(reqwest::retry::never())
        .https_only(url.scheme() == "https")
        .timeout(TIMEOUT);
    // Plain HTTP needs no root certificates, so the system's are not loaded.
    if url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    // A proxy would look for the mirror on its own machine.
    if is_loopback(url) {
        client = client.no_proxy();
    }
    let request = client.build().map_err(describe)?.get(url.clone());
    let mut response = request.send().await.map_err(describe)?;
    if !response.status().is_success() {
        return Err(format!("the source answered HTTP {}", response.status().as_u16()));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MOST_BYTES {
            return Err(format!("it is larger than {} MiB", MOST_BYTES >> 20));
        }
    }
    Ok(bytes)
}
