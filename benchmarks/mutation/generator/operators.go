package main

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"strings"
)

// The function of package switches that replaces each ordering operator.
var boundaryFunctions = map[token.Token]string{
	token.LSS: "Less", token.LEQ: "LessOrEqual", token.GTR: "Greater", token.GEQ: "GreaterOrEqual",
}

// mutator applies every mutation operator to one file.
type mutator struct {
	editor
	info     *types.Info
	function string
	mutants  *[]mutant
}

// mutateFile adds the mutants of file, and reports whether there are any.
func (m *mutator) mutateFile(file *ast.File, switchesImportPath string) bool {
	previousCount := len(*m.mutants)
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok && !isExcludedFunction(function.Name.Name) {
			m.function = function.Name.Name
			ast.Inspect(function, m.visit)
		}
	}
	m.wrap(file.Name, "", fmt.Sprintf("; import %q", switchesImportPath))
	return len(*m.mutants) > previousCount
}

// addMutant registers a mutant at position, and returns its id.
func (m *mutator) addMutant(position token.Pos, operator string) int {
	location := m.file.Position(position)
	id := len(*m.mutants) + 1
	*m.mutants = append(*m.mutants, mutant{id, location.Filename, location.Line, location.Column, m.function, operator})
	return id
}

func (m *mutator) visit(node ast.Node) bool {
	if m.isExcluded(node) {
		return false
	}
	switch node := node.(type) {
	case *ast.BlockStmt:
		m.dropStatements(node.List)
	case *ast.CaseClause:
		m.dropStatements(node.Body)
	case *ast.IfStmt:
		m.negateCondition(node.Cond)
		m.dropEarlyReturn(node)
	case *ast.BinaryExpr:
		m.mutateBinaryExpression(node)
	case *ast.CallExpr:
		m.swapArguments(node.Args)
	case *ast.Ident:
		if node.Name == "true" || node.Name == "false" {
			m.negate(node, node.Pos(), "flip-boolean")
		}
	}
	return true
}

func (m *mutator) negate(expression ast.Expr, position token.Pos, operator string) {
	m.wrap(expression, fmt.Sprintf("switches.Negate(%d, ", m.addMutant(position, operator)), ")")
}

// negateCondition negates the condition of an if statement, unless mutateBinaryExpression covers it.
func (m *mutator) negateCondition(condition ast.Expr) {
	if _, isBinary := condition.(*ast.BinaryExpr); !isBinary {
		m.negate(condition, condition.Pos(), "negate-condition")
	}
}

func (m *mutator) mutateBinaryExpression(expression *ast.BinaryExpr) {
	switch expression.Op {
	case token.LAND:
		m.dropOperands(expression, " || switches.IsActive(%d))")
	case token.LOR:
		m.dropOperands(expression, " && !switches.IsActive(%d))")
	case token.EQL, token.NEQ:
		m.negate(expression, expression.OpPos, "flip-comparison")
	case token.LSS, token.LEQ, token.GTR, token.GEQ:
		m.negate(expression, expression.OpPos, "flip-comparison")
		id := m.addMutant(expression.OpPos, "move-boundary")
		m.wrap(expression, fmt.Sprintf("switches.%s(%d, ", boundaryFunctions[expression.Op], id), ")")
		m.replaceOperator(expression, ",")
	}
}

// dropOperands makes each operand of a chain of && or || neutral, by appending suffixFormat to it.
func (m *mutator) dropOperands(expression *ast.BinaryExpr, suffixFormat string) {
	for _, operand := range []ast.Expr{expression.X, expression.Y} {
		if chain, ok := operand.(*ast.BinaryExpr); !ok || chain.Op != expression.Op {
			m.wrap(operand, "(", fmt.Sprintf(suffixFormat, m.addMutant(operand.Pos(), "drop-operand")))
		}
	}
}

// dropStatements drops each call, assignment, increment, break and continue. A declaration cannot be dropped.
func (m *mutator) dropStatements(statements []ast.Stmt) {
	for _, statement := range statements {
		isDroppable := false
		switch statement := statement.(type) {
		case *ast.ExprStmt, *ast.IncDecStmt:
			isDroppable = true
		case *ast.AssignStmt:
			isDroppable = statement.Tok != token.DEFINE
		case *ast.BranchStmt:
			isDroppable = statement.Tok == token.BREAK || statement.Tok == token.CONTINUE
		}
		if isDroppable && !m.isExcluded(statement) {
			m.dropStatement(statement)
		}
	}
}

// dropEarlyReturn drops the return of an if statement without else, which the compiler never requires.
func (m *mutator) dropEarlyReturn(statement *ast.IfStmt) {
	for _, child := range statement.Body.List {
		if _, isReturn := child.(*ast.ReturnStmt); isReturn && statement.Else == nil {
			m.dropStatement(child)
		}
	}
}

func (m *mutator) dropStatement(statement ast.Stmt) {
	m.wrap(statement, fmt.Sprintf("if !switches.IsActive(%d) { ", m.addMutant(statement.Pos(), "drop-statement")), " }")
}

// swapArguments swaps the first two adjacent arguments that have the same type.
func (m *mutator) swapArguments(arguments []ast.Expr) {
	for index := 1; index < len(arguments); index++ {
		first := arguments[index-1]
		second := arguments[index]
		if m.isRepeatable(first) && m.isRepeatable(second) && types.Identical(m.info.TypeOf(first), m.info.TypeOf(second)) {
			prefix := fmt.Sprintf("switches.Choose(%d, ", m.addMutant(first.Pos(), "swap-arguments"))
			m.wrap(first, prefix, ", "+m.getText(second)+")")
			m.wrap(second, prefix, ", "+m.getText(first)+")")
			return
		}
	}
}

// isRepeatable reports whether expression may be evaluated twice: it is a variable, a field or a getter's result.
func (m *mutator) isRepeatable(expression ast.Expr) bool {
	typeAndValue := m.info.Types[expression]
	isVariable := typeAndValue.IsValue() && typeAndValue.Value == nil && !typeAndValue.IsNil()
	return isVariable && !strings.ContainsAny(strings.ReplaceAll(m.getText(expression), "()", ""), "({\n")
}
