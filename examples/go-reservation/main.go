// A processor in Go: a seat reservation that is released unless it is confirmed in time.
//
// It uses only the interface of 2016, so each step reads the whole history and states the timer
// again. Generate the Thrift code, then run it and point a namespace at it:
//
//	go generate && go run . -listen 127.0.0.1:9092
//	machinery serve --processor seats=thrift+framed://127.0.0.1:9092
package main

//go:generate thrift -r --gen go:package_prefix=reservation/gen-go/,skip_remote ../../thrift/state_processing.thrift

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"reservation/gen-go/base"
	sp "reservation/gen-go/state_processing"
)

// Every event is the whole reservation, so the last one is the state.
type reservation struct {
	Seat   string    `json:"seat"`
	Status string    `json:"status"` // held, confirmed or released
	Until  time.Time `json:"until"`
}

func current(history sp.History) (r reservation, err error) {
	err = json.Unmarshal(history[len(history)-1].Body, &r)
	return r, err
}

func (r reservation) encode() []byte {
	body, _ := json.Marshal(r)
	return body
}

// Each step replaces the timer, so even a call that only reads must return this.
func (r reservation) action() *sp.ComplexAction {
	if r.Status != "held" {
		return &sp.ComplexAction{}
	}
	deadline := base.Timestamp(r.Until.Format(time.RFC3339Nano))
	return &sp.ComplexAction{SetTimer: &sp.SetTimerAction{Timer: &base.Timer{Deadline: &deadline}}}
}

type processor struct{}

func (processor) ProcessSignal(_ context.Context, a *sp.SignalArgs_) (*sp.SignalResult_, error) {
	if a.Signal.IsSetInit() {
		return hold(a.Signal.Init.Arg)
	}
	r, err := current(a.History)
	if err != nil {
		return nil, err
	}
	events := sp.EventBodies{}
	if a.Signal.IsSetTimeout() {
		r.Status = "released"
		events = append(events, r.encode())
	}
	return &sp.SignalResult_{Events: events, Action: r.action()}, nil
}

func hold(arg []byte) (*sp.SignalResult_, error) {
	var request struct {
		Seat   string `json:"seat"`
		HoldMs int64  `json:"hold_ms"`
	}
	if err := json.Unmarshal(arg, &request); err != nil || request.Seat == "" {
		// An error on init stores nothing, and reaches the caller of start.
		return nil, fmt.Errorf("a reservation needs a seat and hold_ms")
	}
	until := time.Now().Add(time.Duration(request.HoldMs) * time.Millisecond)
	r := reservation{request.Seat, "held", until}
	action := r.action()
	action.Tag = &sp.TagAction{Tag: base.Tag("seat:" + r.Seat)}
	return &sp.SignalResult_{Events: sp.EventBodies{r.encode()}, Action: action}, nil
}

// Any call is answered with the reservation. An error here would fail the machine.
func (processor) ProcessCall(_ context.Context, a *sp.CallArgs_) (*sp.CallResult_, error) {
	r, err := current(a.History)
	if err != nil {
		return nil, err
	}
	var request struct {
		Call string `json:"call"`
	}
	events := sp.EventBodies{}
	if json.Unmarshal(a.Call, &request) == nil && request.Call == "confirm" && r.Status == "held" {
		r.Status = "confirmed"
		events = append(events, r.encode())
	}
	return &sp.CallResult_{Events: events, Action: r.action(), Response: r.encode()}, nil
}

func main() {
	address := flag.String("listen", "127.0.0.1:9092", "the address to listen on")
	flag.Parse()
	socket, err := thrift.NewTServerSocket(*address)
	if err == nil {
		err = socket.Listen()
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", socket.Addr())
	log.Fatal(thrift.NewTSimpleServer4(
		sp.NewProcessorProcessor(processor{}),
		socket,
		thrift.NewTFramedTransportFactoryConf(thrift.NewTTransportFactory(), nil),
		thrift.NewTBinaryProtocolFactoryConf(nil),
	).Serve())
}
