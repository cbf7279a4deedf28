package adaptive

import (
	"math/bits"

	"github.com/hotset-cache/hotset/policy"
)

// From the bottom, a word holds:
//
//	 1 bit   set if the last access was a hit, not the insertion
//	11 bits  the tick of the last access
//	 3 bits  a logarithmic count of accesses  } together, the class
//	 2 bits  the usual gap between accesses   }
//	15 bits  the key's fingerprint, never zero
const (
	stampMask        = 1<<12 - 1
	classShift       = 12
	classes          = 32
	maxCount         = 7
	gapShift         = 3 // within a class
	fingerprintShift = 17

	ticksPerCacheful = 32
	tickRange        = 1 << 11
	// A census holds ages at maxAge, so that old ticks do not wrap round to young.
	// Ages from futureAge on are ticks that another goroutine has seen before this one.
	maxAge    = 1024
	futureAge = tickRange - 64

	// Ages fall in buckets, two for each doubling: 0, 1, 2, 3, 4-5, 6-7, 8-11 and so on.
	buckets = 21
)

func fingerprint(hash uint64) policy.Word {
	return max(policy.Word(hash)<<fingerprintShift, 1<<fingerprintShift)
}

func classOf(w policy.Word) uint32 { return uint32(w) >> classShift % classes }

func ageOf(w, stamp policy.Word) uint32 { return uint32(stamp>>1-w>>1) % tickRange }

var bucketOf = func() (of [tickRange]uint8) {
	for age := range uint(futureAge) {
		if of[age] = uint8(age); age >= 4 {
			log := bits.Len(age) - 1
			of[age] = uint8(min(2*log+int(age>>(log-1)&1), buckets-1))
		}
	}
	return of
}()

// bucketStart returns the lowest age in a bucket.
func bucketStart(bucket int) float64 {
	if bucket < 4 {
		return float64(bucket)
	}
	return float64(int(2+bucket&1) << (bucket/2 - 1))
}

// A cell is a class and an age bucket.
type cell uint32

const cellsPerClass = 32

func cellOf(w, stamp policy.Word) cell {
	return cell(classOf(w)*cellsPerClass+uint32(bucketOf[ageOf(w, stamp)])) % (classes * cellsPerClass)
}

// accessed returns w after an access.
func accessed(w, stamp policy.Word) policy.Word {
	class, age := classOf(w), ageOf(w, stamp)
	count, gap := class&maxCount, class>>gapShift
	var last uint32
	switch {
	case age >= futureAge || age < K.G1:
	case age < K.G2:
		last = 1
	case age < K.G3:
		last = 2
	default:
		last = 3
	}
	if count == 0 {
		gap = last
	} else {
		gap = (gap + last + K.Round) / 2
	}
	if count < maxCount && dice(w, stamp)&K.Odds[count] == 0 {
		count++
	}
	return w>>fingerprintShift<<fingerprintShift | policy.Word(gap<<gapShift|count)<<classShift | stamp&stampMask
}

// dice returns 16 bits that differ from key to key and from tick to tick.
func dice(w, stamp policy.Word) uint32 {
	x := uint32(w^stamp<<6) * 0x9e3779b1
	return (x ^ x>>15) * 0x85ebca6b >> 16
}
