package main

import (
	"fmt"
	"time"

	"go.gazette.dev/core/broker/client"
	pb "go.gazette.dev/core/broker/protocol"
	"go.gazette.dev/core/labels"
	"go.gazette.dev/core/message"
)

type stamped struct {
	UUID message.UUID `json:"uuid"`
}

func (m *stamped) GetUUID() message.UUID                         { return m.UUID }
func (m *stamped) SetUUID(uuid message.UUID)                     { m.UUID = uuid }
func (m *stamped) NewAcknowledgement(pb.Journal) message.Message { return new(stamped) }

type event struct {
	stamped
	Key  string `json:"key"`
	N    int64  `json:"n"`
	Page string `json:"page"`
	// Rows of ballast to write, for measuring the take-over of a large store.
	First int `json:"first,omitempty"`
	Rows  int `json:"rows,omitempty"`
}

type total struct {
	stamped
	Key   string `json:"key"`
	Total int64  `json:"total"`
}

func publishMany() result {
	brokers, head := connect(*journalName)
	events := make([]event, *count)
	for index := range events {
		key, page := index%50_000, index%9973
		events[index].Key, events[index].N = fmt.Sprintf("user-%06d", key), 1
		events[index].Page = fmt.Sprintf("/catalog/item/%06d", page)
	}
	publisher := message.NewPublisher(client.NewAppendService(ctx, brokers), nil)
	mapping := onto(*journalName)
	var last *client.AsyncAppend
	began := time.Now()
	for index := range events {
		last = must(publisher.PublishCommitted(mapping, &events[index]))
	}
	check(last.Err())
	seconds := time.Since(began).Seconds()

	found := readCommitted[event](brokers, *journalName, head)
	for index := range events {
		if next := found(); *next != events[index] {
			fail("message %d reads back as %+v", index, next)
		}
	}
	return result{"seconds": seconds, "bytes": last.Response().Commit.End - head}
}

func onto(name string) message.MappingFunc {
	return func(message.Mappable) (pb.Journal, string, error) {
		return pb.Journal(name), labels.ContentType_JSONLines, nil
	}
}

// readCommitted returns a function that waits for the next message other than an ACK.
func readCommitted[T any, M interface {
	*T
	message.Message
}](brokers pb.RoutedJournalClient, name string, offset int64) func() M {
	blank := func(*pb.JournalSpec) (message.Message, error) { return M(new(T)), nil }
	sequencer := message.NewSequencer(nil, nil, 8192)
	messages := message.NewReadCommittedIter(follow(brokers, name, offset), blank, sequencer)
	return func() M {
		for {
			if next := must(messages.Next()); !isAck(next) {
				return next.Message.(M)
			}
		}
	}
}

func isAck(envelope message.Envelope) bool {
	return message.GetFlags(envelope.GetUUID()) == message.Flag_ACK_TXN
}
