package wire

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// Reserved is the prefix of hotset's own keys and channels.
const Reserved = "hotset:"

// Key is any string or integer type.
type Key interface {
	~string | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// CheckName returns why name cannot be the Name option of anything kept in Redis, or nil.
func CheckName(name string) error {
	if name == "" {
		return errors.New("Name is required") //nolint:staticcheck // an option's name
	}
	if strings.HasPrefix(name+":", Reserved) {
		return fmt.Errorf("Name %q uses the prefix %q, which is reserved for hotset's own keys", name, Reserved) //nolint:staticcheck // an option's name
	}
	return nil
}

// FormatKey returns prefix followed by k, in decimal if it is an integer. A
// String method of K plays no part.
func FormatKey[K Key](prefix string, k K) string {
	var digits [20]byte
	switch v := reflect.ValueOf(k); {
	case v.CanInt():
		return prefix + string(strconv.AppendInt(digits[:0], v.Int(), 10))
	case v.CanUint():
		return prefix + string(strconv.AppendUint(digits[:0], v.Uint(), 10))
	default:
		return prefix + v.String()
	}
}

// ParseKey is the exact inverse of FormatKey with no prefix: "007" is not 7.
func ParseKey[K Key](s string) (k K, ok bool) {
	switch v := reflect.ValueOf(&k).Elem(); {
	case v.CanInt():
		n, err := strconv.ParseInt(s, 10, v.Type().Bits())
		v.SetInt(n)
		return k, err == nil && canonical(s)
	case v.CanUint():
		n, err := strconv.ParseUint(s, 10, v.Type().Bits())
		v.SetUint(n)
		return k, err == nil && canonical(s)
	default:
		v.SetString(s)
		return k, true
	}
}

// canonical reports whether a valid decimal number is written as strconv writes it.
func canonical(s string) bool {
	return s == "0" || s[0] != '+' && strings.TrimPrefix(s, "-")[0] != '0'
}
