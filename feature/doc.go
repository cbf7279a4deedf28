// Package feature serves online features from native Redis types, through the
// same in-process cache (L1) as package tiered and with the same promises.
//
//   - [Profiles] are hashes, read into a struct or a map.
//   - [Rankings] are sorted sets: leaderboards and recent items.
//   - [Sets] hold tags and block lists.
//   - [Counters] are integers, with a deduction that never oversells.
//   - A [Stream] carries change events to groups of consumers.
//
// The Redis key is Name + ":" + key, and jobs in any language may write it.
// [Fetch] makes reads of several types in one round trip. Everything is safe
// for concurrent use, and every call returns by its context's deadline.
package feature
