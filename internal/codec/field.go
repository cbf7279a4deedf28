package codec

import "reflect"

// CheckJSON reports the first part of t that JSON would drop or change.
func CheckJSON(t reflect.Type) error { return checkJSON(t) }
