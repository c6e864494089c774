package main

import (
	"bytes"
	"crypto/rand"
	"crypto/sha1"
	"encoding/hex"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"go.gazette.dev/core/broker/client"
	pb "go.gazette.dev/core/broker/protocol"
)

func appendMany() result {
	brokers, head := connect(*journalName)
	content := randomBytes(*size)
	appendOne := func() { appendWhole(brokers, content) }
	if *coalesce {
		service := client.NewAppendService(ctx, brokers)
		appendOne = func() { appendCoalesced(service, content) }
	}
	var taken atomic.Int64
	var writers sync.WaitGroup
	began := time.Now()
	for range *concurrency {
		writers.Go(func() {
			for taken.Add(1) <= int64(*count) {
				appendOne()
			}
		})
	}
	writers.Wait()
	seconds := time.Since(began).Seconds()

	total := int64(*count) * int64(*size)
	if _, end := connect(*journalName); end != head+total {
		fail("the journal grew by %d bytes, not %d", end-head, total)
	}
	reader, found := follow(brokers, *journalName, head), make([]byte, *size)
	for index := range *count {
		if must(io.ReadFull(reader, found)); !bytes.Equal(found, content) {
			fail("append %d reads back wrong", index)
		}
	}
	return result{"seconds": seconds, "bytes": total}
}

func readAll() result {
	brokers, head := connect(*journalName)
	content := bytes.Repeat([]byte{1}, int(head)) // Touched, so that no page fault is timed.
	began := time.Now()
	must(io.ReadFull(follow(brokers, *journalName, 0), content))
	seconds := time.Since(began).Seconds()
	sum := sha1.Sum(content)
	return result{"seconds": seconds, "bytes": head, "sha1": hex.EncodeToString(sum[:])}
}

// appendWhole sends one chunk, which is faster than the 32 KiB chunks of client.Append.
func appendWhole(brokers pb.RoutedJournalClient, content []byte) {
	appender := client.NewAppender(ctx, brokers, pb.AppendRequest{Journal: pb.Journal(*journalName)})
	must(appender.Write(content))
	check(appender.Close())
}

// appendCoalesced waits until its content is durable. The service sends in one RPC all that
// queued during the one before.
func appendCoalesced(service *client.AppendService, content []byte) {
	queued := service.StartAppend(pb.AppendRequest{Journal: pb.Journal(*journalName)}, nil)
	must(queued.Writer().Write(content))
	check(queued.Release())
	check(queued.Err())
}

func follow(brokers pb.RoutedJournalClient, name string, offset int64) *client.RetryReader {
	request := pb.ReadRequest{Journal: pb.Journal(name), Offset: offset, Block: true}
	return client.NewRetryReader(ctx, brokers, request)
}

func randomBytes(length int) []byte {
	content := make([]byte, length)
	must(rand.Read(content))
	return content
}
