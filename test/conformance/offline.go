package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"hookfleet.dev/hookfleet/test/corpus"
	"hookfleet.dev/hookfleet/test/devfleet"
)

func offline(bin string) judge {
	return func(ctx context.Context, policy corpus.Policy) ([]string, error) {
		var reviews bytes.Buffer
		for _, c := range policy.Cases {
			reviews.Write(c.Review)
			reviews.WriteByte('\n')
		}
		ran := (&devfleet.Fleet{Bin: bin}).Hubctl(ctx, reviews.String(), "check", "-p", policy.Path, "-f", "-", "-o", "json")
		if ran.Code != 0 && ran.Code != 1 {
			return nil, ran.Err()
		}
		var answers []struct {
			Verdict    string
			Violations []struct{ Message string }
		}
		if err := json.Unmarshal([]byte(ran.Stdout), &answers); err != nil {
			return nil, fmt.Errorf("read hubctl's answers: %w", err)
		}
		if len(answers) != len(policy.Cases) {
			return nil, fmt.Errorf("hubctl gave %d answers to %d reviews", len(answers), len(policy.Cases))
		}
		differences := make([]string, len(answers))
		for i, answer := range answers {
			message := ""
			if len(answer.Violations) > 0 {
				message = answer.Violations[0].Message
			}
			differences[i] = difference(policy.Cases[i], answer.Verdict, message, message == policy.Cases[i].Message)
		}
		return differences, nil
	}
}
