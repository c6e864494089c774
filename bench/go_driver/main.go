// The benchmarks' side of Go Gazette, written against its client and consumer libraries.
// Each subcommand but serve checks its own result, and prints it as JSON.
//
//	serve    a consumer that counts keys (count.go)
//	stores   the stores that serve can use
//	shard    --consumer --id --source [--standbys]: creates a shard
//	append   --broker --journal --count --size [--concurrency] [--coalesce]: each awaited
//	read     --broker --journal: from offset 0 to the write head
//	tail     --broker --journal --count --size [--rate]: from an append to a tailing reader
//	publish  --broker --journal --count: through the batching publisher, until durable
//	output   --broker --journal --output --count [--rate]: from publishing to committed output
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"go.gazette.dev/core/broker/client"
	pb "go.gazette.dev/core/broker/protocol"
	"go.gazette.dev/core/consumer"
	pc "go.gazette.dev/core/consumer/protocol"
	mbp "go.gazette.dev/core/mainboilerplate"
	"go.gazette.dev/core/mainboilerplate/runconsumer"
)

type result map[string]any

var (
	ctx = pb.WithDispatchDefault(context.Background())

	brokerAddress   = flag.String("broker", "", "a broker's URL")
	consumerAddress = flag.String("consumer", "", "a consumer's URL")
	journalName     = flag.String("journal", "", "the journal to write or read")
	outputName      = flag.String("output", "", "the journal that a consumer publishes to")
	shardID         = flag.String("id", "", "the shard's id")
	sourceName      = flag.String("source", "", "the journal that the shard consumes")
	standbys        = flag.Uint("standbys", 0, "hot standbys of the shard")
	count           = flag.Int("count", 1, "appends or messages")
	size            = flag.Int("size", 100, "bytes in an append")
	concurrency     = flag.Int("concurrency", 1, "appends under way at once")
	coalesce        = flag.Bool("coalesce", false, "append through an AppendService, not an RPC each")
	rate            = flag.Int("rate", 0, "a second; with 0, each when the last has arrived")
)

var subcommands = map[string]func() result{
	"stores":  func() result { return result{"stores": slices.Sorted(maps.Keys(stores))} },
	"shard":   createShard,
	"append":  appendMany,
	"read":    readAll,
	"tail":    tailLatency,
	"publish": publishMany,
	"output":  outputLatency,
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		runconsumer.Main(newCounter())
		return
	}
	if len(os.Args) < 2 || subcommands[os.Args[1]] == nil {
		fail("expected serve, or one of %v", slices.Sorted(maps.Keys(subcommands)))
	}
	check(flag.CommandLine.Parse(os.Args[2:]))
	pb.RegisterGRPCDispatcher("local")
	check(json.NewEncoder(os.Stdout).Encode(subcommands[os.Args[1]]()))
}

func createShard() result {
	spec := &pc.ShardSpec{
		Id:                pc.ShardID(*shardID),
		Sources:           []pc.ShardSpec_Source{{Journal: pb.Journal(*sourceName)}},
		RecoveryLogPrefix: "go-logs",
		HintPrefix:        "/go/hints",
		HintBackups:       2,
		MaxTxnDuration:    time.Second,
		HotStandbys:       uint32(*standbys),
	}
	shards := dialing(*consumerAddress).MustShardClient(ctx)
	request := &pc.ApplyRequest{Changes: []pc.ApplyRequest_Change{{Upsert: spec}}}
	must(consumer.ApplyShards(ctx, shards, request))
	return result{}
}

// connect returns a client that knows the journal's route, so that no timed call is proxied
// or dials, and the journal's write head.
func connect(name string) (pb.RoutedJournalClient, int64) {
	brokers := dialing(*brokerAddress).MustRoutedJournalClient(ctx)
	barrier := pb.AppendRequest{Journal: pb.Journal(name)}
	must(client.Append(ctx, brokers, barrier))
	return brokers, must(client.Append(ctx, brokers, barrier)).Commit.End
}

func dialing(address string) *mbp.ClientConfig {
	if address == "" {
		fail("expected --broker or --consumer")
	}
	config := new(mbp.ClientConfig)
	config.Address = pb.Endpoint(address)
	config.Cache.Size, config.Cache.TTL = 256, time.Minute
	return config
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		fail("%v", err)
	}
}

func fail(format string, arguments ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", arguments...)
	os.Exit(1)
}
