// Package bitmap keeps one bit per user and day, or per user and flag, in a
// stock Redis.
//
// A [Calendar] records sign-ins and answers for streaks and active users.
// [Flags] records boolean features. Both give a [Cohort], a set of users that
// can be combined with others, counted and listed.
//
// These are records, not cache entries. Nothing expires unless asked to, and if
// Redis loses a key, the calls that need it fail with [ErrLost] rather than
// give a smaller answer. Export, Import and Repair are the way back.
//
// Everything is safe for concurrent use, and nothing needs closing.
package bitmap
