/* The replay that dram.py explains, one segment after another. */
#include <stdint.h>

enum { LOAD, STORE, MOST_ENGINES = 128, NONE = -1 };

/* Each member is a column, with an entry for each row. */
typedef struct {
  const int64_t *engine, *fetch;
  const int64_t *first_token; /* in `givers`; it has one entry more than there are rows */
  const int64_t *givers;
  const double *early;  /* how long before its fetch is done it can be taken from its queue */
  const double *decode, *busy;
  const double *service; /* the time for which a transfer has the port */
  double *start, *done;
  int64_t *following, *earlier; /* the engine's next and last rows; work space */
} Rows;

typedef struct {
  double boot, issue;
  double landing;    /* from a load's last turn at the port until it is done */
  double lead;       /* the loader may go on this long before a load is done */
  double store_lead; /* from a store's start until its data reaches the port */
  double turnaround;
} Delays;

static double later_of(double a, double b) { return a > b ? a : b; }

/* Returns when a row can start, as far as is known yet; or NONE if it waits for one that has not. */
static double earliest(const Rows *rows, const Delays *delays, int64_t row) {
  const int64_t fetch = rows->fetch[row], before = rows->earlier[row];
  if (fetch == NONE) return delays->boot;
  if (rows->start[fetch] == NONE) return NONE;
  double idle = before == NONE ? 0 : rows->done[before];
  if (rows->engine[row] == LOAD) idle = later_of(rows->start[before] + rows->busy[before], idle - delays->lead);
  double ready = later_of(rows->done[fetch] - rows->early[row], idle + rows->decode[row]);
  for (int64_t token = rows->first_token[row]; token < rows->first_token[row + 1]; ++token) {
    if (rows->start[rows->givers[token]] == NONE) return NONE;
    ready = later_of(ready, rows->done[rows->givers[token]]);
  }
  return ready + delays->issue;
}

static void replay_segment(const Rows *rows, const Delays *delays, int64_t engines, int64_t first, int64_t end) {
  int64_t next[MOST_ENGINES], last_load = NONE;
  for (int64_t engine = 0; engine < engines; ++engine) next[engine] = NONE;
  for (int64_t row = end - 1; row >= first; --row) {
    const int64_t following = rows->following[row] = next[rows->engine[row]];
    if (following != NONE) rows->earlier[following] = row;
    next[rows->engine[row]] = row, rows->earlier[row] = NONE, rows->start[row] = NONE;
  }

  double port_free = 0;
  for (int64_t left = end - first; left; --left) {
    int64_t row = NONE;
    double now = 0;
    for (int64_t engine = 0; engine < engines; ++engine) {
      const double start = next[engine] == NONE ? NONE : earliest(rows, delays, next[engine]);
      if (start != NONE && (row == NONE || start < now)) row = next[engine], now = start;
    }
    next[rows->engine[row]] = rows->following[row];
    rows->start[row] = now, rows->done[row] = now + rows->busy[row];
    if (rows->engine[row] == LOAD) {
      port_free = later_of(port_free, now + 1) + rows->service[row];
      rows->done[last_load = row] = port_free + delays->landing;
    } else if (rows->engine[row] == STORE) {
      const double arrives = now + delays->store_lead, pause = rows->service[row] + delays->turnaround;
      if (port_free <= arrives) {
        port_free = arrives + pause;
        continue;
      }
      port_free += pause, rows->done[row] += delays->turnaround;
      for (int64_t load = last_load; load != NONE && rows->done[load] - delays->landing > arrives;
           load = rows->earlier[load])
        rows->done[load] += pause;
    }
  }
}

void replay(const Rows *rows, const Delays *delays, int64_t engines, const int64_t *ends, int64_t segments) {
  for (int64_t segment = 0; segment < segments; ++segment)
    replay_segment(rows, delays, engines, segment ? ends[segment - 1] + 1 : 0, ends[segment] + 1);
}
