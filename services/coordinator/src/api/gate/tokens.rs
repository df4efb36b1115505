//! Bearer tokens, from a variable and from a file that may change.

use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

use anyhow::{Context, bail, ensure};
use icesweep_runtime::credentials::read_text;
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use super::caller::{Caller, Rank};

const MIN_TOKEN_CHARS: usize = 16;
const MAX_NAME_CHARS: usize = 128;

/// Only a hash is kept. Hashes have one length, so comparing them does not give away a token's.
type Entry = (Digest, Caller);

pub(super) struct Tokens {
    given: String,
    file: Option<PathBuf>,
    entries: RwLock<Vec<Entry>>,
}

impl Tokens {
    /// `None` if there is no source of tokens.
    pub(super) fn load(given: Option<&str>, file: Option<PathBuf>) -> anyhow::Result<Option<Self>> {
        if given.is_none() && file.is_none() {
            return Ok(None);
        }
        let tokens = Tokens { given: given.unwrap_or_default().replace(',', "\n"), file, entries: RwLock::default() };
        tokens.reload().map(|()| Some(tokens))
    }

    pub(super) fn of_one(token: &str, caller: Caller) -> Self {
        Tokens { given: String::new(), file: None, entries: RwLock::new(vec![(hash(token), caller)]) }
    }

    /// A mistake changes nothing.
    pub(super) fn reload(&self) -> anyhow::Result<()> {
        let mut entries = Vec::new();
        parse("ICESWEEP_TOKENS", &self.given, &mut entries)?;
        if let Some(file) = &self.file {
            let given = entries.len();
            parse(&file.display().to_string(), &read_text(file)?, &mut entries)?;
            ensure!(entries.len() > given, "{}: no token is given; expected lines of ROLE NAME TOKEN", file.display());
        }
        ensure!(!entries.is_empty(), "no token is given; expected lines of ROLE NAME TOKEN");
        *self.entries.write().unwrap_or_else(PoisonError::into_inner) = entries;
        Ok(())
    }

    pub(super) fn holder_of(&self, token: &str) -> Option<Caller> {
        let (shown, entries) = (hash(token), self.entries.read().unwrap_or_else(PoisonError::into_inner));
        // Every entry is compared, wherever the match is.
        let found =
            entries.iter().fold(
                None,
                |found, (known, caller)| {
                    if known.as_ref().ct_eq(shown.as_ref()).into() { Some(caller) } else { found }
                },
            );
        found.cloned()
    }
}

fn hash(token: &str) -> Digest {
    digest(&SHA256, token.as_bytes())
}

fn parse(source: &str, text: &str, entries: &mut Vec<Entry>) -> anyhow::Result<()> {
    let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    for (line, number) in lines {
        entries.push(parse_line(line, entries).with_context(|| format!("{source}:{number}"))?);
    }
    Ok(())
}

/// Any word may be a misplaced token, so no error quotes one.
fn parse_line(line: &str, earlier: &[Entry]) -> anyhow::Result<Entry> {
    let [role, name, token] = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect::<Vec<_>>()[..]
    else {
        bail!("expected ROLE NAME TOKEN")
    };
    let rank = Rank::OF_TOKENS.into_iter().find(|rank| rank.name().eq_ignore_ascii_case(role));
    let caller = Caller::new(name, rank.context("the role must be viewer, operator, admin or worker")?);
    ensure!(
        name.chars().count() <= MAX_NAME_CHARS && !name.contains(char::is_control),
        "the name must be at most {MAX_NAME_CHARS} printable characters"
    );
    ensure!(
        token.len() >= MIN_TOKEN_CHARS && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token must be at least {MIN_TOKEN_CHARS} ASCII characters; `openssl rand -hex 32` makes one"
    );
    let token = hash(token);
    let is_taken = earlier.iter().any(|(other, holder)| other.as_ref() == token.as_ref() && *holder != caller);
    ensure!(!is_taken, "an earlier line gives this token to another name or role");
    Ok((token, caller))
}
