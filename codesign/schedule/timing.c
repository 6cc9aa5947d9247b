/* The max-plus recurrence that timing.py explains. Each argument but the counts is a column. */
#include <stdint.h>

static int64_t later_of(int64_t a, int64_t b) { return a > b ? a : b; }

void replay(int64_t rows, int64_t tokens, int64_t boot, int64_t issue, const int64_t* engine,
            const int64_t* fetch, const int64_t* arrival, const int64_t* decode, const int64_t* busy,
            const int64_t* latency, const int64_t* taker, const int64_t* giver, int64_t* start,
            int64_t* done) {
  int64_t idle[128] = {0};
  for (int64_t row = 0, token = 0; row < rows; ++row) {
    if (fetch[row] < 0) {
      for (int each = 0; each < 128; ++each) idle[each] = 0;
      start[row] = boot;
    } else {
      int64_t ready = later_of(start[fetch[row]] + arrival[row], idle[engine[row]] + decode[row]);
      for (; token < tokens && taker[token] == row; ++token) ready = later_of(ready, done[giver[token]]);
      start[row] = ready + issue;
    }
    idle[engine[row]] = start[row] + busy[row];
    done[row] = idle[engine[row]] + latency[row];
  }
}
