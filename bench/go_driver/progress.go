package main

import (
	"encoding/json"
	"net/http"
	"strconv"
	"sync"
	"time"
)

type status struct {
	OpenedAt      float64 `json:"opened_at"`
	FirstCommitAt float64 `json:"first_commit_at"`
	LastCommitAt  float64 `json:"last_commit_at"`
	Committed     int     `json:"committed"`
}

// progress tells a benchmark about the one shard of this process.
type progress struct {
	changed *sync.Cond
	status  status
	store   *shardStore
}

func newProgress() *progress { return &progress{changed: sync.NewCond(new(sync.Mutex))} }

func (p *progress) opened(store *shardStore, began float64) {
	p.change(func() { p.store, p.status = store, status{OpenedAt: began} })
}

func (p *progress) committed(messages int) {
	p.change(func() {
		p.status.LastCommitAt, p.status.Committed = now(), max(messages, p.status.Committed)
		if p.status.FirstCommitAt == 0 {
			p.status.FirstCommitAt = p.status.LastCommitAt
		}
	})
}

func (p *progress) change(apply func()) {
	p.changed.L.Lock()
	defer p.changed.L.Unlock()
	apply()
	p.changed.Broadcast()
}

// serveStatus waits up to a second for ?messages=N to be committed, so that polling costs little.
func (p *progress) serveStatus(response http.ResponseWriter, request *http.Request) {
	wanted, _ := strconv.Atoi(request.FormValue("messages"))
	late := false
	defer time.AfterFunc(time.Second, func() { p.change(func() { late = true }) }).Stop()
	p.changed.L.Lock()
	defer p.changed.L.Unlock()
	for !late && (p.store == nil || p.status.Committed < wanted) {
		p.changed.Wait()
	}
	_ = json.NewEncoder(response).Encode(p.status)
}

func (p *progress) serveCounts(response http.ResponseWriter, _ *http.Request) {
	p.changed.L.Lock()
	store := p.store
	p.changed.L.Unlock()
	if store == nil {
		http.Error(response, "this process is not the primary", http.StatusConflict)
		return
	}
	store.Lock()
	defer store.Unlock()
	_ = json.NewEncoder(response).Encode(store.counts())
}

func now() float64 { return float64(time.Now().UnixMicro()) / 1e6 }
