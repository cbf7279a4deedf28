// Package sketch answers questions about large sets in little memory, at the
// price of a small and known error.
//
//   - How many distinct items? [HLL] in process, [Uniques] across instances.
//   - Could this item exist? [Bloom] in process, [SharedBloom] across instances.
//   - Which keys are the most frequent? [TopK].
//
// The shared types need a stock Redis with no modules. Everything is safe for
// concurrent use.
package sketch
