// Package switches is compiled into the mutated core. It selects the active mutant and records the reached ones.
//
// Both are in the file that MUTATION_FILE names: the active mutant's id as a little-endian uint32, then one byte for
// each id. The file is mapped into memory, so the record survives SIGKILL.
package switches

import (
	"cmp"
	"encoding/binary"
	"os"
	"syscall"
)

const headerSize = 4

var memory = mapFile(os.Getenv("MUTATION_FILE"))

func mapFile(path string) []byte {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	panicOnError(err)
	defer file.Close()
	info, err := file.Stat()
	panicOnError(err)
	mapped, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	panicOnError(err)
	return mapped
}

func panicOnError(err error) {
	if err != nil {
		panic("MUTATION_FILE: " + err.Error())
	}
}

// IsActive records that mutant id was reached, and reports whether it is the active one.
// Callers call it only where the mutant would change a value or skip a statement.
func IsActive(id uint32) bool {
	memory[headerSize+id] = 1
	return binary.LittleEndian.Uint32(memory) == id
}

// Negate returns value, or its negation if mutant id is active.
func Negate(id uint32, value bool) bool {
	return value != IsActive(id)
}

// Choose returns original, or replacement if mutant id is active.
func Choose[T any](id uint32, original, replacement T) T {
	if IsActive(id) {
		return replacement
	}
	return original
}

// Less returns x < y, or x <= y if mutant id is active.
func Less[T cmp.Ordered](id uint32, x, y T) bool {
	return x < y || (x == y && IsActive(id))
}

// LessOrEqual returns x <= y, or x < y if mutant id is active.
func LessOrEqual[T cmp.Ordered](id uint32, x, y T) bool {
	return x < y || (x == y && !IsActive(id))
}

// Greater returns x > y, or x >= y if mutant id is active.
func Greater[T cmp.Ordered](id uint32, x, y T) bool {
	return Less(id, y, x)
}

// GreaterOrEqual returns x >= y, or x > y if mutant id is active.
func GreaterOrEqual[T cmp.Ordered](id uint32, x, y T) bool {
	return LessOrEqual(id, y, x)
}
