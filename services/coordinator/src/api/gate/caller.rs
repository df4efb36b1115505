//! Who is calling, and what they may do.

use icesweep_runtime::trace::SpanRef;

use crate::error::{Error, Result};

tokio::task_local! {
    static CALLER: Caller;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Viewer,
    Operator,
    Admin,
    /// Apart from the others: no person needs the secrets that come with a job, and no worker need start one.
    Worker,
    /// For a coordinator that has no tokens, and for its private door.
    Unrestricted,
}

impl Rank {
    pub(super) const OF_TOKENS: [Rank; 4] = [Rank::Viewer, Rank::Operator, Rank::Admin, Rank::Worker];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Rank::Viewer => "viewer",
            Rank::Operator => "operator",
            Rank::Admin => "admin",
            Rank::Worker => "worker",
            Rank::Unrestricted => "unrestricted",
        }
    }

    fn includes(self, needed: Rank) -> bool {
        self == Rank::Unrestricted || self == needed || (self <= Rank::Admin && self > needed)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Caller {
    pub name: String,
    pub rank: Rank,
    pub span: Option<SpanRef>,
}

impl Caller {
    pub(super) fn new(name: impl Into<String>, rank: Rank) -> Self {
        Caller { name: name.into(), rank, span: None }
    }

    /// Of the call that this task is serving.
    pub(crate) fn current() -> Result<Caller> {
        CALLER.try_with(Caller::clone).map_err(|_| Error::Unauthenticated("this call did not pass the gate"))
    }

    pub(super) async fn calls<T>(self, call: impl Future<Output = T>) -> T {
        CALLER.scope(self, call).await
    }

    pub(crate) fn needs(&self, needed: Rank, what: &str) -> Result<()> {
        self.rank.includes(needed).then_some(()).ok_or_else(|| {
            let Caller { name, rank, .. } = self;
            Error::Denied(format!("{what} needs the role {}, and {name} has the role {}", needed.name(), rank.name()))
        })
    }
}
