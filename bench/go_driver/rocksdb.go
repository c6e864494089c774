//go:build cgo

package main

import (
	"encoding/binary"
	"fmt"

	"go.gazette.dev/core/consumer/recoverylog"
	rocksdb "go.gazette.dev/core/consumer/store-rocksdb"
)

const (
	countPrefix = "count/"
	rowBytes    = 1000
)

func init() { stores["rocksdb"] = openRocksDB }

type cell struct {
	total int64
	dirty bool
}

// rocksStore reads a key from RocksDB once, and writes it once in each transaction that changed it.
type rocksStore struct {
	*rocksdb.Store
	cache map[string]*cell
	dirty []string
}

func openRocksDB(log *recoverylog.Recorder) (countStore, error) {
	store := &rocksStore{Store: rocksdb.NewStore(log), cache: map[string]*cell{}}
	return store, store.Open()
}

func (s *rocksStore) add(next *event) (int64, error) {
	for row := next.First; row < next.First+next.Rows; row++ {
		s.WriteBatch.Put(fmt.Appendf(nil, "row/%09d", row), randomBytes(rowBytes))
	}
	cached := s.cache[next.Key]
	if cached == nil {
		stored, err := s.DB.GetBytes(s.ReadOptions, []byte(countPrefix+next.Key))
		if err != nil {
			return 0, err
		}
		cached = new(cell)
		cached.total, _ = binary.Varint(stored)
		s.cache[next.Key] = cached
	}
	if !cached.dirty {
		cached.dirty, s.dirty = true, append(s.dirty, next.Key)
	}
	cached.total += next.N
	return cached.total, nil
}

func (s *rocksStore) flush() {
	for _, key := range s.dirty {
		cached := s.cache[key]
		cached.dirty = false
		s.WriteBatch.Put([]byte(countPrefix+key), binary.AppendVarint(nil, cached.total))
	}
	s.dirty = s.dirty[:0]
}

func (s *rocksStore) counts() map[string]int64 {
	found, prefix := map[string]int64{}, []byte(countPrefix)
	rows := s.DB.NewIterator(s.ReadOptions)
	defer rows.Close()
	for rows.Seek(prefix); rows.ValidForPrefix(prefix); rows.Next() {
		found[string(rows.Key().Data()[len(prefix):])], _ = binary.Varint(rows.Value().Data())
	}
	return found
}
