package main

import (
	"go/ast"
	"go/types"
	"path"
	"slices"
	"strings"
)

// The last element of the import path of each package for logging, metrics or locking.
var excludedPackages = []string{"log", "zap", "metrics", "locking", "sync", "go-deadlock"}

// isExcludedFunction reports whether the function with this name only formats log text or updates metrics.
func isExcludedFunction(name string) bool {
	return name == "String" || strings.Contains(name, "Metric")
}

// isExcluded reports whether node gets no mutants. That is so for a call of an excluded package or function, an if
// statement that has only such calls, and the comparison of an error, since almost any test fails if that is flipped.
func (m *mutator) isExcluded(node ast.Node) bool {
	switch node := node.(type) {
	case *ast.ExprStmt:
		return m.isExcluded(node.X)
	case *ast.CallExpr:
		return m.isExcludedCallee(node.Fun)
	case *ast.BlockStmt:
		return !slices.ContainsFunc(node.List, func(statement ast.Stmt) bool { return !m.isExcluded(statement) })
	case *ast.IfStmt:
		return node.Init == nil && m.isExcluded(node.Body) && (node.Else == nil || m.isExcluded(node.Else))
	case *ast.BinaryExpr:
		return types.Identical(m.info.TypeOf(node.X), types.Universe.Lookup("error").Type())
	}
	return false
}

func (m *mutator) isExcludedCallee(callee ast.Expr) bool {
	selector, ok := callee.(*ast.SelectorExpr)
	if !ok {
		return false
	}
	function, ok := m.info.Uses[selector.Sel].(*types.Func)
	if !ok || function.Pkg() == nil {
		return false
	}
	return isExcludedFunction(function.Name()) || slices.Contains(excludedPackages, path.Base(function.Pkg().Path()))
}
