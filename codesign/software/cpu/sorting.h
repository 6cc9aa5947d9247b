/* Counting the coordinates below each one takes more steps than sorting does. But they are vector
 * steps with no branch to mispredict, and so several times quicker for rows of the usual lengths. */
static inline void sort_by_rank(int* list, wide count) {
  typedef int Lanes __attribute__((vector_size(4 * LANES), may_alias));
  enum { RUN = 2 * LANES, MOST = 64 * LANES };
  if (count > MOST) {
    sort_coordinates(list, count);
    return;
  }
  Lanes held[MOST / LANES + 2], ranks[2];
  int* given = (int*)held;
  for (int i = 0; i < count; ++i) given[i] = list[i];
  for (int i = 0; i < RUN; ++i) given[count + i] = 0;
  for (int first = 0; first < count; first += RUN) {
    const Lanes low = held[first / LANES], high = held[first / LANES + 1];
    Lanes below_low = {0}, below_high = {0};
    /* A comparison that holds gives -1. */
    for (int j = 0; j < count; ++j) below_low -= given[j] < low, below_high -= given[j] < high;
    ranks[0] = below_low, ranks[1] = below_high;
    for (int i = 0; i < RUN && first + i < count; ++i) list[((int*)ranks)[i]] = given[first + i];
  }
}
#define sort_coordinates sort_by_rank
