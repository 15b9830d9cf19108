//! How a server's stream stands to a volume. A key's name does not identify a log; its epoch does.

use crate::archive::Manifest;
use crate::live::Facts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Neither side knows of an archive.
    Unbound,
    /// Its volume is in a store that this client does not have.
    Elsewhere,
    /// The server has been told of the last commit.
    Agreed,
    /// The volume has commits that the server was not told of, or has forgotten.
    Unpublished,
    /// The server knows of commits that the manifest lacks.
    Ahead,
    /// The server has a new epoch that the volume has yet to record.
    Claimed,
    /// The server has lost the stream, and holds nothing that clashes with the volume.
    Wiped,
    /// Only an operator can say what is right.
    Conflict(&'static str),
}

/// `address` is that of the deployment that `facts` came from.
pub(super) fn judge(facts: &Facts, manifest: &Manifest, address: &str) -> Standing {
    if facts.commit > manifest.number {
        return Standing::Ahead;
    }
    let claims = |claim: &crate::live::Claim| {
        claim.replaces == manifest.epoch && (manifest.epoch.is_some() || claim.base == manifest.number)
    };
    if manifest.epoch.is_some() && facts.epoch == manifest.epoch {
        return match facts.current && facts.commit == manifest.number {
            true if facts.top < manifest.last_entry() => {
                Standing::Conflict("its top was set back below archived events")
            }
            true => Standing::Agreed,
            false => Standing::Unpublished,
        };
    }
    if facts.claim.as_ref().is_some_and(claims) {
        return Standing::Claimed;
    }
    match (&manifest.epoch, &facts.epoch) {
        (None, _) if facts.store.is_none() => Standing::Unbound,
        (None, _) => {
            Standing::Conflict("its history was removed from the archive, but it is still on the server")
        }
        (Some(_), Some(_)) => Standing::Conflict("the archive holds another log of this name"),
        (Some(_), None) if manifest.address != address => {
            Standing::Conflict("the archive holds a log of this name from another server")
        }
        (Some(_), None) if facts.first.is_some_and(|first| first <= manifest.last_entry()) => {
            Standing::Conflict("its key was deleted, and refilled with ids that the archive has passed")
        }
        (Some(_), None) => Standing::Wiped,
    }
}
