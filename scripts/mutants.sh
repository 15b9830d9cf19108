#!/bin/sh
# Shows that the fault run can fail: each mutant breaks one law in a copy of the tree, and must be caught for it.
set -eu
cd "$(dirname "$0")/.."
copy=$PWD/target/mutants
mkdir -p "$copy/target"
# The copy builds apart, so that no mutant is ever taken for the real thing, but it can start from what is built.
[ -d "$copy/target/debug" ] || [ ! -d target/debug ] || cp -Rp target/debug "$copy/target/"

mutant() { # name, file, edit, what the checker must say, and which run if not the main one
    git ls-files -z | xargs -0 tar cf - | tar xmf - -C "$copy"
    sed "$3" "$2" >"$copy/$2"
    ! cmp -s "$2" "$copy/$2" || { echo "the edit for '$1' no longer applies" >&2 && exit 1; }
    # The run ends at its first failure. The range is wide because some mutants show in only one scenario.
    (cd "$copy" && CHAOS_SEEDS=0..150 CARGO_TARGET_DIR=target cargo test --workspace --test bus "chaos::${5:-the_laws}") >"$copy/log" 2>&1 || true
    found=$(grep -m 1 -E "$4" "$copy/log") || { cat "$copy/log" && echo "NOT caught: $1" >&2 && exit 1; }
    echo "caught: $1:$found"
}

mutant "trimming before the commit" crates/echomq/src/storage/live/lua/include/trim_bounds.lua \
    "s/return stream.meta.last or '0-0'/return stream.top/" 'law (3|7): '
mutant "no seam check" crates/echomq/src/log/read/seam.rs \
    "s/if removed == 0 ||/if true ||/" 'law (4|5|6): '
mutant "forgetting what a group is owed" crates/echomq/src/storage/live/lua/include/backlog.lua \
    "s/redis.call('RPUSH', backlog_key.*//" 'law 5: the group'
mutant "restoring a position beyond the last archived id" crates/echomq/src/storage/sync/positions.rs \
    "s/clamped_to(view.manifest.last_archived_id())/clamped_to(view.top())/" 'law 5: '
mutant "a gateway that lets trims through" crates/echomq/src/stock/stream.rs \
    "s/self.standing.takes_wishes/false/" 'law 3: capped'
mutant "freeing a key when its event starts" crates/echomq/src/groups/lua/settle.lua \
    "s/^if may_start then/& pass_keys_on(split_ids(starting_first_attempts))/" "law 1: a key's order" shop
