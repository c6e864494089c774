package main

import (
	"errors"
	"fmt"
	"sync"

	pb "go.gazette.dev/core/broker/protocol"
	"go.gazette.dev/core/consumer"
	"go.gazette.dev/core/consumer/recoverylog"
	"go.gazette.dev/core/mainboilerplate/runconsumer"
	"go.gazette.dev/core/message"
)

type config struct {
	runconsumer.BaseConfig
	Count struct {
		Store  string `long:"store" default:"json" description:"json or rocksdb"`
		Output string `long:"output" description:"A journal that gets each message's new total"`
	} `group:"Count" namespace:"count"`
}

type countStore interface {
	consumer.Store
	add(*event) (int64, error)
	flush()
	counts() map[string]int64
}

var stores = map[string]func(*recoverylog.Recorder) (countStore, error){"json": openJSON}

// shardStore is held from a transaction's first message until its commit has begun.
type shardStore struct {
	sync.Mutex
	countStore
	consumed int
}

// counter adds each message's n to its key. The key "poison" fails the shard, for tests.
type counter struct {
	open     func(*recoverylog.Recorder) (countStore, error)
	output   message.MappingFunc
	progress *progress
}

func newCounter() *counter { return &counter{progress: newProgress()} }

func (c *counter) NewConfig() runconsumer.Config { return new(config) }

func (c *counter) InitApplication(args runconsumer.InitArgs) error {
	settings := args.Config.(*config).Count
	if c.open = stores[settings.Store]; c.open == nil {
		return fmt.Errorf("this program has no store named %q", settings.Store)
	}
	if settings.Output != "" {
		c.output = onto(settings.Output)
	}
	args.Server.HTTPMux.HandleFunc("/count/status", c.progress.serveStatus)
	args.Server.HTTPMux.HandleFunc("/count/counts", c.progress.serveCounts)
	return nil
}

func (c *counter) NewMessage(*pb.JournalSpec) (message.Message, error) { return new(event), nil }

func (c *counter) NewStore(_ consumer.Shard, log *recoverylog.Recorder) (consumer.Store, error) {
	began := now()
	opened, err := c.open(log)
	if err != nil {
		return nil, err
	}
	store := &shardStore{countStore: opened}
	c.progress.opened(store, began)
	return store, nil
}

func (c *counter) BeginTxn(_ consumer.Shard, store consumer.Store) error {
	store.(*shardStore).Lock()
	return nil
}

func (c *counter) ConsumeMessage(
	_ consumer.Shard, store consumer.Store, envelope message.Envelope, publisher *message.Publisher,
) error {
	if isAck(envelope) {
		return nil
	}
	next, state := envelope.Message.(*event), store.(*shardStore)
	if next.Key == "poison" {
		return errors.New("poisoned")
	}
	state.consumed++
	sum, err := state.add(next)
	if err == nil && c.output != nil {
		_, err = publisher.PublishUncommitted(c.output, &total{Key: next.Key, Total: sum})
	}
	return err
}

func (c *counter) FinalizeTxn(_ consumer.Shard, store consumer.Store, _ *message.Publisher) error {
	store.(*shardStore).flush()
	return nil
}

func (c *counter) FinishedTxn(_ consumer.Shard, store consumer.Store, commit consumer.OpFuture) {
	state := store.(*shardStore)
	consumed := state.consumed
	state.Unlock()
	go func() {
		if commit.Err() == nil {
			c.progress.committed(consumed)
		}
	}()
}

type jsonStore struct {
	*consumer.JSONFileStore
	totals map[string]int64
}

func openJSON(log *recoverylog.Recorder) (countStore, error) {
	store := &jsonStore{totals: map[string]int64{}}
	var err error
	store.JSONFileStore, err = consumer.NewJSONFileStore(log, &store.totals)
	return store, err
}

func (s *jsonStore) add(next *event) (int64, error) {
	if next.Rows > 0 {
		return 0, errors.New("rows of ballast need --count.store=rocksdb")
	}
	s.totals[next.Key] += next.N
	return s.totals[next.Key], nil
}

func (s *jsonStore) flush()                   {}
func (s *jsonStore) counts() map[string]int64 { return s.totals }
