package codec_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/patchbay-go/patchbay/codec"
)

func TestAnOutlineHasWhatJSONShows(t *testing.T) {
	type Money struct {
		Cents int64 `json:"cents"`
	}
	type Note struct{ Text string }
	type order struct {
		*Money
		Note    `json:"note"`
		Parts   []order            `json:"parts,omitempty"`
		ID      int                `json:"id,string"`
		Rates   map[string]float32 `json:"rates"`
		Skipped bool               `json:"-"`
	}
	assert.Equal(t, "{cents:integer,id:string,note:{Text:string},parts:[again],rates:{number}}", codec.Outline(reflect.TypeFor[*order]()))
}
