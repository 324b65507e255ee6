//! The shared secret that authenticates peers. Only a derived key is kept in memory, and it is never logged.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Environment variable that can hold the secret.
const SECRET_ENV_VAR: &str = "ADSCOPE_SECRET";
/// A recorded handshake allows offline brute-force attacks, so short secrets are rejected.
const MIN_SECRET_LENGTH: usize = 16;

/// A key derived from the shared secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterSecret([u8; 32]);

impl ClusterSecret {
    /// Generates a secret from the operating system's random source.
    pub fn generate_random() -> Result<Self> {
        Ok(Self(generate_random_bytes()?))
    }

    /// Loads the secret from `file`, else `$ADSCOPE_SECRET`, else the user's default file, created if missing.
    pub fn load_or_create(file: Option<&Path>) -> Result<Self> {
        if let Some(file) = file {
            return Self::read_file(file);
        }
        if let Some(text) = std::env::var_os(SECRET_ENV_VAR) {
            return Self::from_text(text.as_encoded_bytes()).context(SECRET_ENV_VAR);
        }
        let hint = format!("no cluster secret: set {SECRET_ENV_VAR} or pass --secret-file");
        let directory = dirs::config_dir().context(hint.clone())?.join("adscope");
        let file = directory.join("cluster-secret");
        if !file.exists() {
            create_secret_file(&directory, &file)
                .with_context(|| format!("{hint}; cannot create {}", file.display()))?;
        }
        Self::read_file(&file)
    }

    fn read_file(file: &Path) -> Result<Self> {
        let secret = std::fs::read(file).map_err(Into::into).and_then(|text| Self::from_text(&text));
        secret.with_context(|| format!("secret file {}", file.display()))
    }

    pub(super) fn from_text(text: &[u8]) -> Result<Self> {
        let text = text.trim_ascii();
        ensure!(
            text.len() >= MIN_SECRET_LENGTH,
            "the secret must have at least {MIN_SECRET_LENGTH} characters: use `openssl rand -hex 32`"
        );
        Ok(Self(blake3::derive_key("adscope cluster secret 1", text)))
    }

    /// The pre-shared key of the Noise handshake.
    pub(super) fn as_key(&self) -> &[u8; 32] {
        &self.0
    }
}

/// Creates `file` atomically. If processes that share a home directory race, the first one's secret is kept.
fn create_secret_file(directory: &Path, file: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)?;
    let mut temporary_file = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(temporary_file, "{}", blake3::Hash::from_bytes(generate_random_bytes()?).to_hex())?;
    match temporary_file.persist_noclobber(file) {
        Ok(_) => tracing::info!("created the cluster secret {}: every host needs the same file", file.display()),
        Err(error) => ensure!(file.exists(), error),
    }
    Ok(())
}

fn generate_random_bytes() -> std::io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(bytes)
}
