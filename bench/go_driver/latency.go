package main

import (
	"bytes"
	"crypto/rand"
	"io"
	"time"

	"go.gazette.dev/core/broker/client"
	"go.gazette.dev/core/message"
)

func tailLatency() result {
	brokers, head := connect(*journalName)
	readers, _ := connect(*journalName)
	reader := follow(readers, *journalName, head)
	content, found := randomBytes(*size), make([]byte, *size)
	return latencies(
		func() { appendWhole(brokers, content) },
		func(index int) {
			if must(io.ReadFull(reader, found)); !bytes.Equal(found, content) {
				fail("append %d reads back wrong", index)
			}
		},
	)
}

// outputLatency counts up a new key, so that each total tells which message caused it.
func outputLatency() result {
	brokers, _ := connect(*journalName)
	readers, head := connect(*outputName)
	publisher := message.NewPublisher(client.NewAppendService(ctx, brokers), nil)
	totals := readCommitted[total](readers, *outputName, head)
	key := rand.Text()[:11]
	return latencies(
		func() {
			next := &event{Key: key, N: 1, Page: "/catalog/item/000001"}
			must(publisher.PublishCommitted(onto(*journalName), next))
		},
		func(index int) {
			if next := totals(); next.Key != key || next.Total != int64(index)+1 {
				fail("output %d is %+v", index, next)
			}
		},
	)
}

// latencies times each send until its receive returns, after one exchange that opens the streams.
func latencies(send func(), receive func(index int)) result {
	send()
	receive(0)
	sentAt, arrived := make(chan time.Time, *count), make(chan struct{}, *count)
	go func() {
		began := time.Now()
		for index := range *count {
			if *rate > 0 {
				due := time.Duration(index) * time.Second / time.Duration(*rate)
				time.Sleep(time.Until(began.Add(due)))
			} else if index > 0 {
				<-arrived
			}
			sentAt <- time.Now()
			send()
		}
	}()
	milliseconds := make([]float64, *count)
	for index := range milliseconds {
		receive(index + 1)
		milliseconds[index] = time.Since(<-sentAt).Seconds() * 1000
		arrived <- struct{}{}
	}
	return result{"latencies_ms": milliseconds}
}
