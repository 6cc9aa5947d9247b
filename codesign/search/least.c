/* What `Bounds.cycles` in estimate.py gives, and its least along the tilings, in one pass. */
typedef long long wide;
enum { FEASIBLE, WORK, LAST, ENDS, SLOTS, TURNING, MOVING, TERMS };

/* A term's `strides` are those of its atoms and its shells. Its tilings lie side by side. */
void least(const float* const* terms, const wide (*strides)[2], const wide* shape, int* best, float* cycles) {
  for (wide shell = 0; shell < shape[1]; ++shell)
    for (wide atom = 0; atom < shape[0]; ++atom) {
      const float* at[TERMS];
      for (int i = 0; i < TERMS; ++i) at[i] = terms[i] + atom * strides[i][0] + shell * strides[i][1];
      float fewest = __builtin_inff();
      int position = 0;
      for (int t = 0; t < shape[2]; ++t) {
        const float working = at[FEASIBLE][t] + at[ENDS][t];
        if (working >= fewest) continue;
        const float turning = at[WORK][t] / at[SLOTS][t] + at[TURNING][t], moving = at[LAST][t] + at[MOVING][t];
        const float slower = turning > moving ? turning : moving, slowest = working > slower ? working : slower;
        if (slowest < fewest) fewest = slowest, position = t;
      }
      best[atom * shape[1] + shell] = position, cycles[atom * shape[1] + shell] = fewest;
    }
}
