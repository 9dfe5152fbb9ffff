package validate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"github.com/patchbay-go/patchbay/core"
)

// MaxProblems is how many problems one error lists.
const MaxProblems = 100

// maxFieldName bounds what a caller's keys can add to an error.
const maxFieldName = 200

// Problem is one bad field. It never quotes the field's value.
type Problem struct {
	// Field is a path such as "items.0.price", or "" for the whole message.
	Field  string `json:"field"`
	Reason string `json:"reason"`
}

// String returns the problem as a sentence, such as "quantity must be at least 1".
func (p Problem) String() string {
	field := cmp.Or(p.Field, "the message")
	if quoted := strconv.Quote(field); quoted[1:len(quoted)-1] != field {
		field = quoted
	}
	return field + " " + p.Reason
}

// details is an error's Details.
type details struct {
	Problems []Problem `json:"problems"`
	More     bool      `json:"more,omitempty"`
}

// Problems returns the bad fields that a call's error lists, or nil if the error is not this plugin's.
func Problems(err error) []Problem {
	var d details
	if e, ok := errors.AsType[*core.Error](err); !ok || json.Unmarshal(e.Details, &d) != nil {
		return nil
	}
	return d.Problems
}

func describe(as *core.Error, prefix string, problems []Problem) *core.Error {
	slices.SortFunc(problems, func(a, b Problem) int { return cmp.Or(cmp.Compare(a.Field, b.Field), cmp.Compare(a.Reason, b.Reason)) })
	problems = slices.Compact(problems)
	d := details{problems[:min(len(problems), MaxProblems)], len(problems) > MaxProblems}
	var sentences []string
	for _, p := range d.Problems {
		sentences = append(sentences, p.String())
	}
	if d.More {
		sentences = append(sentences, "and more")
	}
	return as.Withf("%s%s", prefix, strings.Join(sentences, "; ")).WithDetails(d)
}

func fieldName(path []string) string {
	name := strings.Join(path, ".")
	if len(name) > maxFieldName {
		return strings.ToValidUTF8(name[:maxFieldName], "") + "…"
	}
	return name
}

// flatten turns the library's tree of errors into one problem for each field.
// The library's own texts are not used, because they quote values.
func flatten(problems []Problem, e *jsonschema.ValidationError) []Problem {
	each := func(keys []string, reason string) []Problem {
		for _, key := range keys {
			problems = append(problems, Problem{fieldName(append(slices.Clip(e.InstanceLocation), key)), reason})
		}
		return problems
	}
	switch k := e.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		if len(e.Causes) > 0 {
			for _, cause := range e.Causes {
				problems = flatten(problems, cause)
			}
			return problems
		}
	case *kind.AnyOf, *kind.OneOf:
		// If the value has the type of just one choice, that is the one it was meant for.
		meant := slices.DeleteFunc(slices.Clone(e.Causes), func(cause *jsonschema.ValidationError) bool {
			_, wrongType := cause.ErrorKind.(*kind.Type)
			return wrongType && len(cause.InstanceLocation) == len(e.InstanceLocation)
		})
		if len(meant) == 1 {
			return flatten(problems, meant[0])
		}
	case *kind.Required:
		return each(k.Missing, "is required")
	case *kind.Dependency:
		return each(k.Missing, "is required with "+k.Prop)
	case *kind.DependentRequired:
		return each(k.Missing, "is required with "+k.Prop)
	case *kind.AdditionalProperties:
		return each(k.Properties, "is not allowed")
	case *kind.PropertyNames:
		return each([]string{k.Property}, "is not an allowed name")
	}
	return append(problems, Problem{fieldName(e.InstanceLocation), reason(e.ErrorKind)})
}

func reason(failure jsonschema.ErrorKind) string {
	switch k := failure.(type) {
	case *kind.Type:
		return "must be " + strings.Join(k.Want, " or ") + ", not " + k.Got
	case *kind.Enum:
		return "must be one of " + asJSON(k.Want)
	case *kind.Const:
		return "must be " + asJSON(k.Want)
	case *kind.Format:
		return "must be a valid " + k.Want
	case *kind.Pattern:
		return "must match " + k.Want
	case *kind.Minimum:
		return "must be at least " + decimal(k.Want)
	case *kind.Maximum:
		return "must be at most " + decimal(k.Want)
	case *kind.ExclusiveMinimum:
		return "must be above " + decimal(k.Want)
	case *kind.ExclusiveMaximum:
		return "must be below " + decimal(k.Want)
	case *kind.MultipleOf:
		return "must be a multiple of " + decimal(k.Want)
	case *kind.MinLength:
		return count("least", k.Want, "character")
	case *kind.MaxLength:
		return count("most", k.Want, "character")
	case *kind.MinItems:
		return count("least", k.Want, "item")
	case *kind.MaxItems:
		return count("most", k.Want, "item")
	case *kind.MinProperties:
		return count("least", k.Want, "field")
	case *kind.MaxProperties:
		return count("most", k.Want, "field")
	case *kind.UniqueItems:
		return fmt.Sprintf("has equal items at %d and %d", k.Duplicates[0], k.Duplicates[1])
	case *kind.FalseSchema, *kind.Not:
		return "is not allowed"
	case *kind.AnyOf:
		return "must fit one of the schema's choices"
	case *kind.OneOf:
		return "must fit exactly one of the schema's choices"
	}
	return "does not fit the schema's " + cmp.Or(strings.Join(failure.KeywordPath(), "."), "rules")
}

func count(side string, n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("must have at %s %d %s", side, n, noun)
}

func decimal(r *big.Rat) string {
	digits, _ := r.FloatPrec()
	return r.FloatString(digits)
}

// asJSON shows a part of the schema, briefly.
func asJSON(value any) string {
	text, _ := json.Marshal(value) // it was read from JSON
	return fieldName([]string{string(text)})
}
