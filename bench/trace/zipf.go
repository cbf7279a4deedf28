package trace

import (
	"math"
	"math/rand/v2"
)

// zipf draws ranks by rejection-inversion (Hörmann and Derflinger, 1996). The
// standard library's rand.Zipf needs an exponent above 1, and real traffic
// lies at or below it.
//
// A point is drawn under the curve x^-exponent and rounded to a rank k. The
// curve is convex, so the area that rounds to k is at least k^-exponent; the
// point is kept if it falls in the last k^-exponent of that area.
type zipf struct {
	keys, exponent float64
	// low and high bound the area that is drawn from.
	low, high float64
	// sure is how far below its rank a point may be and need no test.
	sure float64
}

func newZipf(keys int, exponent float64) zipf {
	z := zipf{keys: float64(keys), exponent: exponent}
	z.low, z.high = z.area(1.5)-1, z.area(z.keys+0.5)
	z.sure = 2 - z.position(z.area(2.5)-math.Pow(2, -exponent))
	return z
}

// draw returns a rank, counted from 0.
func (z *zipf) draw(random *rand.Rand) uint64 {
	for {
		area := z.low + random.Float64()*(z.high-z.low)
		x := z.position(area)
		k := min(max(math.Round(x), 1), z.keys)
		if k-x <= z.sure || area >= z.area(k+0.5)-math.Pow(k, -z.exponent) {
			return uint64(k) - 1
		}
	}
}

// area is the integral of the curve from 1 to x.
func (z *zipf) area(x float64) float64 {
	if z.exponent == 1 {
		return math.Log(x)
	}
	return math.Expm1((1-z.exponent)*math.Log(x)) / (1 - z.exponent)
}

// position is the inverse of area.
func (z *zipf) position(area float64) float64 {
	if z.exponent == 1 {
		return math.Exp(area)
	}
	return math.Exp(math.Log1p((1-z.exponent)*area) / (1 - z.exponent))
}
