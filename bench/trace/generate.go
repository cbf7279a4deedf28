package trace

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
)

// Pattern is the shape of a generated workload.
type Pattern string

// The patterns that [Generate] makes.
const (
	// Zipf asks for the key of rank r, which is key r-1, in proportion to
	// 1/r^Exponent.
	Zipf Pattern = "zipf"
	// Uniform asks for every key equally often.
	Uniform Pattern = "uniform"
	// Scan is Zipf, but the last quarter of each period is a scan of keys that
	// are never asked for again.
	Scan Pattern = "scan"
	// Loop asks for all keys in order, over and over.
	Loop Pattern = "loop"
	// Shift is Zipf over a new set of keys in each period.
	Shift Pattern = "shift"
)

const patternNames = "zipf, uniform, scan, loop, shift"

// Workload describes a generated trace of Gets.
type Workload struct {
	// Pattern defaults to Zipf.
	Pattern Pattern
	// Keys is the number of keys to draw from. The default is 100,000.
	Keys int
	// Requests defaults to 1,000,000.
	Requests int
	// Exponent is Zipf's skew, above 0 and up to 10. The default is 0.99.
	Exponent float64
	// Period is the number of requests from one scan or shift to the next. The
	// default is a fifth of Requests.
	Period int
	// With a MaxSize, each key has a fixed size in bytes from MinSize (default
	// 1) to MaxSize, spread evenly over the orders of magnitude.
	MinSize, MaxSize int
	// Seed picks one of many workloads; the same seed gives the same requests.
	Seed uint64
}

// ParseWorkload reads a description such as "zipf" or
// "shift:keys=1e4,requests=500000,exponent=0.8". Its settings are the fields
// of [Workload], in any letter case.
func ParseWorkload(spec string) (Workload, error) {
	name, settings, _ := strings.Cut(strings.ToLower(spec), ":")
	w := Workload{Pattern: Pattern(name)}
	if !w.Pattern.Valid() {
		return w, fmt.Errorf("unknown pattern %q: the patterns are %s", name, patternNames)
	}
	seed := 0
	counts := map[string]*int{
		"keys": &w.Keys, "requests": &w.Requests, "period": &w.Period, "minsize": &w.MinSize, "maxsize": &w.MaxSize, "seed": &seed,
	}
	for setting := range strings.FieldsFuncSeq(settings, func(r rune) bool { return r == ',' }) {
		name, text, _ := strings.Cut(strings.TrimSpace(setting), "=")
		n, err := strconv.ParseFloat(text, 64)
		switch count := counts[name]; {
		case isNumber(name):
			return w, fmt.Errorf("%q has no name; commas part a workload's settings, so write 5000, not 5,000", name)
		case count == nil && name != "exponent":
			return w, fmt.Errorf("unknown setting %q: a workload has keys, requests, exponent, period, minsize, maxsize and seed", name)
		case err != nil || !(n > 0) && (n != 0 || name != "seed"):
			return w, fmt.Errorf("the workload's %s is %q, not a number above 0", name, text)
		case count == nil:
			w.Exponent = n
		case n != math.Trunc(n) || n > math.MaxInt32:
			return w, fmt.Errorf("the workload's %s is %q, not a whole number up to %d", name, text, math.MaxInt32)
		default:
			*count = int(n)
		}
	}
	w.Seed = uint64(seed)
	return w, nil
}

// Valid reports whether p is one of the patterns.
func (p Pattern) Valid() bool {
	return p == Zipf || p == Uniform || p == Scan || p == Loop || p == Shift
}

// Generate returns the workload's requests. It needs constant memory.
func Generate(w Workload) (Source, error) {
	w.Pattern = cmp.Or(w.Pattern, Zipf)
	w.Keys = cmp.Or(w.Keys, 100_000)
	w.Requests = cmp.Or(w.Requests, 1_000_000)
	w.Exponent = cmp.Or(w.Exponent, 0.99)
	w.Period = cmp.Or(w.Period, max(w.Requests/5, 1))
	if w.MaxSize > 0 {
		w.MinSize = cmp.Or(w.MinSize, 1)
	}
	switch {
	case !w.Pattern.Valid():
		return nil, fmt.Errorf("the workload's Pattern is %q, not one of %s", w.Pattern, patternNames)
	case w.Keys < 0 || w.Requests < 0 || w.Period < 0:
		return nil, fmt.Errorf("the workload's Keys, Requests and Period cannot be negative: %d, %d, %d", w.Keys, w.Requests, w.Period)
	case !(w.Exponent > 0 && w.Exponent <= 10):
		return nil, fmt.Errorf("the workload's Exponent is %v, not above 0 and up to 10", w.Exponent)
	case w.MinSize < 0 || w.MinSize > w.MaxSize || w.MaxSize > math.MaxInt32:
		return nil, fmt.Errorf("the workload's MinSize and MaxSize are %d and %d, not a range from 1 byte to 2 GiB", w.MinSize, w.MaxSize)
	}
	return &generator{
		Workload: w,
		random:   rand.New(rand.NewPCG(w.Seed, 0)),
		ranks:    newZipf(w.Keys, w.Exponent),
	}, nil
}

type generator struct {
	Workload
	random *rand.Rand
	ranks  zipf
	made   int
}

func (g *generator) Next() (Request, error) {
	if g.made == g.Requests {
		return Request{}, io.EOF
	}
	i, keys, period := uint64(g.made), uint64(g.Keys), uint64(g.Period)
	g.made++
	var req Request
	switch {
	case g.Pattern == Uniform:
		req.Key = g.random.Uint64N(keys)
	case g.Pattern == Loop:
		req.Key = i % keys
	case g.Pattern == Shift:
		req.Key = i/period*keys + g.ranks.draw(g.random)
	case g.Pattern == Scan && i%period >= period-period/4:
		req.Key = keys + i
	default:
		req.Key = g.ranks.draw(g.random)
	}
	if g.MaxSize > 0 {
		fraction := float64(mix(req.Key+mix(g.Seed)+1)) / (1 << 64)
		req.Size = uint32(math.Round(float64(g.MinSize) * math.Pow(float64(g.MaxSize)/float64(g.MinSize), fraction)))
	}
	return req, nil
}

// mostKeys is an upper bound on the distinct keys.
func (g *generator) mostKeys() int {
	keys := float64(g.Keys)
	if g.Pattern == Shift {
		keys *= math.Ceil(float64(g.Requests) / float64(g.Period))
	}
	if g.Pattern == Scan {
		keys += float64(g.Requests / 4)
	}
	return int(min(keys, float64(g.Requests)))
}

func (g *generator) Info() Info {
	layout := fmt.Sprintf("%s:keys=%d,requests=%d", g.Pattern, g.Keys, g.Requests)
	if g.Pattern != Uniform && g.Pattern != Loop {
		layout += fmt.Sprintf(",exponent=%v", g.Exponent)
	}
	if g.Pattern == Scan || g.Pattern == Shift {
		layout += fmt.Sprintf(",period=%d", g.Period)
	}
	if g.MaxSize > 0 {
		layout += fmt.Sprintf(",minsize=%d,maxsize=%d", g.MinSize, g.MaxSize)
	}
	return Info{Format: "generated", Layout: fmt.Sprintf("%s,seed=%d", layout, g.Seed), Sizes: g.MaxSize > 0}
}

// mix is a bijection in which each bit of the result depends on all of x: the
// finalizer of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
