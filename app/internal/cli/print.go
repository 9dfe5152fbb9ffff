package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/table"
)

// Print implements core.Console.
func (c *cli) Print(value any, header []string, rows [][]string) error {
	if c.flags.JSON {
		return writeJSON(c.Stdout, value, "")
	}
	t := table.NewWriter()
	style := table.StyleDefault
	style.Options = table.OptionsNoBordersAndSeparators
	style.Box.PaddingLeft, style.Box.PaddingRight = "", "  "
	t.SetStyle(style)
	t.SuppressTrailingSpaces()
	if len(header) > 0 {
		t.AppendHeader(cells(header))
	}
	for _, row := range rows {
		t.AppendRow(cells(row))
	}
	text := t.Render()
	if text == "" {
		return nil
	}
	_, err := fmt.Fprintln(c.Stdout, text)
	return err
}

func cells(texts []string) table.Row {
	row := make(table.Row, len(texts))
	for i, text := range texts {
		row[i] = printable(text)
	}
	return row
}

// printable escapes control characters, so that text from the network cannot drive the terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func writeJSON(w io.Writer, value any, indent string) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	return encoder.Encode(value)
}

// printJSON writes one line under --json, and indents for people.
func (c *cli) printJSON(value any) error {
	if c.flags.JSON {
		return writeJSON(c.Stdout, value, "")
	}
	return writeJSON(c.Stdout, value, "  ")
}
