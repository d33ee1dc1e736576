package main

import (
	"go/ast"
	"go/token"
)

// editor collects text edits of one file. No edit adds a line, so stack traces have the original line numbers.
type editor struct {
	file   *token.File
	source []byte
	// By byte offset: the text that closes the nodes which end there, and the text that opens those which start there.
	suffixes, prefixes map[int]string
	// The offsets of the deleted bytes.
	deleted map[int]bool
}

func newEditor(file *token.File, source []byte) editor {
	return editor{file: file, source: source, suffixes: map[int]string{}, prefixes: map[int]string{}, deleted: map[int]bool{}}
}

// wrap surrounds node with prefix and suffix. A later call nests inside an earlier one.
func (e *editor) wrap(node ast.Node, prefix, suffix string) {
	e.prefixes[e.file.Offset(node.Pos())] += prefix
	end := e.file.Offset(node.End())
	e.suffixes[end] = suffix + e.suffixes[end]
}

// replaceOperator replaces the operator of expression with text.
func (e *editor) replaceOperator(expression *ast.BinaryExpr, text string) {
	start := e.file.Offset(expression.OpPos)
	e.prefixes[start] += text
	for index := range len(expression.Op.String()) {
		e.deleted[start+index] = true
	}
}

// getText returns the original source of node.
func (e *editor) getText(node ast.Node) string {
	return string(e.source[e.file.Offset(node.Pos()):e.file.Offset(node.End())])
}

// render returns the source with all edits applied.
func (e *editor) render() []byte {
	var result []byte
	for offset, character := range e.source {
		result = append(result, e.suffixes[offset]...)
		result = append(result, e.prefixes[offset]...)
		if !e.deleted[offset] {
			result = append(result, character)
		}
	}
	return result
}
