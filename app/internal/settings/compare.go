package settings

import (
	"fmt"
	"reflect"
	"slices"
)

// NeedRestart lists the keys tagged reload:"restart" in which two values of
// one type differ. With all, every key counts as so tagged.
func NeedRestart(path string, before, after any, all bool) []string {
	keys := differences(path, reflect.ValueOf(before), reflect.ValueOf(after), all)
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Changed lists the keys in which two values of one type differ.
func Changed(path string, before, after any) []string { return NeedRestart(path, before, after, true) }

func differences(path string, a, b reflect.Value, restart bool) (keys []string) {
	var differs bool
	// A missing item is compared as a zero one, which finds the tagged keys within it.
	item := func(key string, a, b reflect.Value, t reflect.Type) {
		differs = differs || a.IsValid() != b.IsValid()
		keys = append(keys, differences(join(path, key), orZero(a, t), orZero(b, t), restart)...)
	}
	switch t := a.Type(); formOf(t) {
	case formStruct:
		for _, f := range fieldsOf(t) {
			keys = append(keys, differences(join(path, f.key), f.in(a), f.in(b), restart || f.restart)...)
		}
	case formPointer:
		if differs = a.IsNil() != b.IsNil(); differs || !a.IsNil() {
			keys = differences(path, target(a), target(b), restart)
		}
	case formMap:
		for _, key := range append(a.MapKeys(), b.MapKeys()...) {
			item(fmt.Sprint(key), a.MapIndex(key), b.MapIndex(key), t.Elem())
		}
	case formList:
		for i := range max(a.Len(), b.Len()) {
			item(fmt.Sprint(i), at(a, i), at(b, i), t.Elem())
		}
	case formCode:
	default:
		differs = !reflect.DeepEqual(a.Interface(), b.Interface())
	}
	if restart && differs && keys == nil {
		return []string{path}
	}
	return keys
}

func at(list reflect.Value, i int) reflect.Value {
	if i >= list.Len() {
		return reflect.Value{}
	}
	return list.Index(i)
}

func orZero(v reflect.Value, t reflect.Type) reflect.Value {
	if v.IsValid() {
		return v
	}
	return reflect.Zero(t)
}
