// Package engine is an in-process cache: a concurrent hash table that expires
// entries and evicts by sampling.
//
// It promises:
//
//  1. Operations on one key are linearizable. A Set that returned nil is what the
//     next Get sees, until the entry is replaced, removed, expired or evicted.
//  2. The bounds hold whenever Set has returned, and nothing is evicted while there
//     is room.
//  3. An expired entry is not returned, and its memory comes back without anyone
//     reading it. The one limit: a process frozen during a burst of calls may see
//     the time before the freeze until its timers have run. With Options.Now the
//     clock is always exact.
//  4. A load never undoes a Set or Delete that came after it began, and callers
//     that wait for it leave on their own context.
//  5. The functions in Options and those given to methods never run under a lock.
//     OnRemove runs once per removed entry.
//  6. A hit takes no lock and allocates nothing. Memory follows the entries held.
package engine
