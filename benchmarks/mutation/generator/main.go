// Command generator writes a copy of each source file of some packages, with all of its mutants behind switches.
//
// usage: generator PACKAGES_JSON SWITCHES_IMPORT_PATH OUTPUT_DIRECTORY
//
// PACKAGES_JSON is the output of `go list -json -deps -export PATTERN`. The standard output is a JSON object with the
// mutants, and the path of the copy of each mutated file.
package main

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"log"
	"os"
	"path/filepath"
)

// listedPackage has the fields of `go list -json` that the generator reads.
type listedPackage struct {
	ImportPath string
	Dir        string
	Export     string
	GoFiles    []string
	DepOnly    bool
}

// mutant is one change to the source. Ids start at 1, since 0 selects the original program.
type mutant struct {
	ID       int    `json:"id"`
	File     string `json:"file"`
	Line     int    `json:"line"`
	Column   int    `json:"column"`
	Function string `json:"function"`
	Operator string `json:"operator"`
}

type output struct {
	Mutants []mutant          `json:"mutants"`
	Copies  map[string]string `json:"copies"`
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: generator PACKAGES_JSON SWITCHES_IMPORT_PATH OUTPUT_DIRECTORY")
	}
	packages := readPackages(os.Args[1])
	fileSet := token.NewFileSet()
	config := types.Config{Importer: newImporter(fileSet, packages)}
	result := output{Copies: map[string]string{}}
	for _, listed := range packages {
		if listed.DepOnly {
			continue
		}
		files, info := checkPackage(fileSet, config, listed)
		for _, file := range files {
			tokenFile := fileSet.File(file.Pos())
			source, err := os.ReadFile(tokenFile.Name())
			exitOnError(err)
			m := mutator{info: info, editor: newEditor(tokenFile, source), mutants: &result.Mutants}
			if m.mutateFile(file, os.Args[2]) {
				path := filepath.Join(os.Args[3], fmt.Sprintf("%d.go", len(result.Copies)))
				exitOnError(os.WriteFile(path, m.render(), 0o644))
				result.Copies[tokenFile.Name()] = path
			}
		}
	}
	exitOnError(json.NewEncoder(os.Stdout).Encode(result))
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func readPackages(path string) []listedPackage {
	file, err := os.Open(path)
	exitOnError(err)
	defer file.Close()
	var packages []listedPackage
	for decoder := json.NewDecoder(file); decoder.More(); {
		var listed listedPackage
		exitOnError(decoder.Decode(&listed))
		packages = append(packages, listed)
	}
	return packages
}

// newImporter returns an importer that reads the compiler's export data of packages.
func newImporter(fileSet *token.FileSet, packages []listedPackage) types.Importer {
	exportFiles := map[string]string{}
	for _, listed := range packages {
		exportFiles[listed.ImportPath] = listed.Export
	}
	return importer.ForCompiler(fileSet, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportFiles[path]) })
}

// checkPackage parses and type-checks a package.
func checkPackage(fileSet *token.FileSet, config types.Config, listed listedPackage) ([]*ast.File, *types.Info) {
	var files []*ast.File
	for _, name := range listed.GoFiles {
		file, err := parser.ParseFile(fileSet, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution)
		exitOnError(err)
		files = append(files, file)
	}
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}, Uses: map[*ast.Ident]types.Object{}}
	_, err := config.Check(listed.ImportPath, fileSet, files, info)
	exitOnError(err)
	return files, info
}
