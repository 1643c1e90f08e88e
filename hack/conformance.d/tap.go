// Package tap prints the results of runtime-tools' programs. They import a
// package with this interface, which Debian does not carry.
package tap

import (
	"encoding/json"
	"fmt"
	"strings"
)

type T struct {
	count     *int
	directive string
}

func New() *T { return &T{count: new(int)} }

func (t *T) Ok(passed bool, what string) {
	*t.count++
	result := "not ok"
	if passed {
		result = "ok"
	}
	fmt.Printf("%s %d %s%s\n", result, *t.count, strings.ReplaceAll(what, "\n", " "), t.directive)
}

func (t *T) Skip(count int, why string) {
	for ; count > 0; count-- {
		(&T{t.count, " # skip"}).Ok(true, why)
	}
}

func (t *T) YAML(details any) error {
	text, err := json.Marshal(details)
	t.Diagnostic(string(text))
	return err
}

func (t *T) Diagnostic(text string)                 { fmt.Println("#", strings.ReplaceAll(text, "\n", "\n# ")) }
func (t *T) Diagnosticf(format string, args ...any) { t.Diagnostic(fmt.Sprintf(format, args...)) }
func (t *T) Pass(what string)                       { t.Ok(true, what) }
func (t *T) Fail(what string)                       { t.Ok(false, what) }
func (t *T) Todo() *T                               { return &T{t.count, " # todo"} }
func (t *T) Header(int)                             {}
func (t *T) AutoPlan()                              { fmt.Printf("1..%d\n", *t.count) }
