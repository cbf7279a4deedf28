package feature

import (
	"errors"
	"math"
	"strconv"
)

// luaInteger compares integers as text, since Lua's numbers are exact only up to 2^53.
// integer returns a stored number as INCRBY wants it ("28.0" becomes "28"), or nil.
const luaInteger = `
local function integer(v)
  if v == '0' or string.find(v, '^%-?[1-9]%d*$') then return v end
  if string.find(v, '^%-?0%.0+$') then return '0' end
  v = string.match(v, '^(%-?[1-9]%d*)%.0+$')
  if v and math.abs(tonumber(v)) < 2^53 then return v end
end
local function less(a, b)
  local negative = string.byte(a) == 45
  if negative ~= (string.byte(b) == 45) then return negative end
  if negative then a, b = b, a end
  return #a < #b or #a == #b and a < b
end
`

var errNoInteger = damaged(errors.New("not a 64-bit integer in decimal"))

// A step adds by to a stored integer, provided that it lies from low to high.
// A script that takes one answers with the integer as it was, or "" if it is none.
type step struct{ by, low, high int64 }

// stepWithin returns the step whose result lies from least to most, which include 0.
func stepWithin(by, least, most int64) step {
	if by >= 0 {
		return step{by, math.MinInt64, most - by}
	}
	if least == 0 && by == math.MinInt64 {
		return step{by, 1, 0} // no int64 is large enough
	}
	return step{by, least - by, math.MaxInt64}
}

// outcome returns the integer as the step has left it, and declined if the step was not taken.
func (s step) outcome(was string, declined error) (int64, error) {
	n, err := strconv.ParseInt(was, 10, 64)
	switch {
	case err != nil:
		return 0, errNoInteger
	case n < s.low || n > s.high:
		return n, declined
	default:
		return n + s.by, nil
	}
}
